"""The same tokens or samples, laid out in other ways."""

import json
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import probeboard
from benchmarks.planted import layouts
from benchmarks.planted.layouts import FAULTS, TokenFault
from probeboard.collector import Probe
from tests.support.captures import Wrap
from tests.support.decoders import TinyLM, documents, passes, places, told, transformer
from tests.support.dumps import call, tensor, write_dump
from tests.support.ports import ms
from tests.support.ports import nn as ms_nn

DOCUMENTS = documents(14, 10, 12)
DOWN = "model.layers.1.mlp.down_proj"


def laid_out(layout, chosen=DOCUMENTS):
    return partial(layout, documents=chosen)


PLAIN = laid_out(layouts.right_padded)


def broken(fault, path=DOWN, **options):
    fault.plant(model := transformer(**options), path)
    return model


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", layouts.INFERENCE)
def test_inference_in_another_layout_passes(judged, layout, dtype):
    result = judged((transformer(dtype=dtype), transformer()), laid_out(layout), PLAIN)
    assert passes(result)
    assert result.layout[0].parameters["tokens"] == 36
    assert [outcome.name for outcome in result.outcomes] == ["logits"]


@pytest.mark.parametrize("layout", layouts.TRAINING)
def test_training_in_another_layout_has_its_loss_gradients_and_updates_judged(judged, layout):
    def train(model, layout, rate=0.1):
        layout(model, DOCUMENTS)
        torch.optim.SGD(model.parameters(), rate).step()

    golden = partial(train, layout=layouts.right_padded)
    result = judged(
        (transformer(), transformer()), partial(train, layout=layout), golden, trains=True
    )
    assert passes(result)
    assert {one.name for one in result.outcomes} == {
        "logits",
        "loss",
        "gradients",
        "updated weights",
    }

    model = transformer()
    model.get_submodule(DOWN).weight.register_hook(lambda gradient: gradient * 1.01)
    result = judged((model, transformer()), partial(train, layout=layout), golden, trains=True)
    assert (result.suspects[0].module, result.suspects[0].phase) == (DOWN, "backward")


@pytest.mark.parametrize("prompts", ["the same", "their own"])
def test_replicas_that_decode_are_joined_by_token(tmp_path, monkeypatch, prompts):
    def record(name, models, layout):
        for rank, model in enumerate(models):
            monkeypatch.setenv("RANK", str(rank))
            with Probe(model, tmp_path / name) as probe, probe.step(), torch.no_grad():
                layout(model, documents(12, 10, seed=rank * (prompts == "their own")))
        return tmp_path / name

    monkeypatch.setenv("WORLD_SIZE", "2")
    healthy, faulty = transformer(), broken(FAULTS["every token"])
    golden = record("golden", [healthy, healthy], layouts.right_padded)
    assert passes(probeboard.compare(record("healthy", [healthy] * 2, layouts.decoded), golden))
    result = probeboard.compare(record("faulty", [healthy, faulty], layouts.decoded), golden)
    assert result.suspects[0].module == DOWN


def accumulate(model, scale=0.5, late=1.0):
    for part in (DOCUMENTS[0][None, :10], DOCUMENTS[1][None]):
        (model(part, labels=part).loss * scale).backward()
    for weight in model.parameters():
        weight.grad *= late
    torch.optim.SGD(model.parameters(), 0.1).step()


def one_batch(model):
    ids = torch.stack([DOCUMENTS[0][:10], DOCUMENTS[1]])
    model(ids, labels=ids).loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()


@pytest.mark.parametrize("level", ["op", "module"])
@pytest.mark.parametrize(
    ("scale", "late", "is_right"), [(0.5, 1, True), (1, 0.5, True), (1, 1, False)]
)
def test_micro_batches_must_be_averaged_once(judged, level, scale, late, is_right):
    target = partial(accumulate, scale=scale, late=late)
    result = judged((transformer(), transformer()), target, one_batch, trains=True, level=level)
    assert result.verdict == ("noise" if is_right else "diverged")


@pytest.mark.parametrize("level", ["op", "module"])
def test_a_mean_of_means_is_put_down_to_the_loss(judged, level):
    def means(model):
        for part in DOCUMENTS:
            (model(part[None], labels=part[None]).loss / 3).backward()

    suspect = judged(
        (transformer(), transformer()), means, PLAIN, trains=True, level=level
    ).suspects[0]
    assert (suspect.module, suspect.next_step.code) == ("", "check_loss_weights")
    assert ("cross_entropy" in suspect.call) == (level == "op")


@pytest.mark.parametrize(
    ("fault", "layout", "pattern", "wrong"),
    [
        (
            FAULTS["while decoding"],
            layouts.decoded,
            "only_decoding",
            lambda s, at: at >= (12, 8, 10)[s],
        ),
        (
            FAULTS["from a position on"],
            layouts.packed,
            "only_from_position",
            lambda s, at: at >= 10,
        ),
        (FAULTS["one position"], layouts.left_padded, "only_at_position", lambda s, at: at == 5),
        (FAULTS["one position"], layouts.right_padded, "only_at_position", lambda s, at: at == 5),
    ],
)
def test_a_suspect_says_which_tokens(judged, fault, layout, pattern, wrong):
    models = broken(fault, dtype=torch.bfloat16), transformer()
    suspect = judged(models, laid_out(layout), PLAIN).suspects[0]
    assert suspect.module == DOWN
    assert pattern in [detail.code for detail in suspect.details]
    tokens = [(s, at) for s, one in enumerate(DOCUMENTS) for at in range(len(one))]
    assert places(suspect) == {token for token in tokens if wrong(*token)}


def test_an_error_in_every_token_lists_none(judged):
    models = broken(FAULTS["every token"]), transformer()
    suspect = judged(models, laid_out(layouts.packed), PLAIN).suspects[0]
    assert (suspect.module, suspect.tokens) == (DOWN, [])


def test_one_huge_token_does_not_hide_the_others(judged):
    def build(dtype, error):
        torch.manual_seed(0)
        layers = {name: nn.Linear(64, 64) for name in "abc"}

        def forward(self, ids):
            x = self.a(self.table(ids)) * torch.tensor([1000.0] + [1] * 15, dtype=dtype)[:, None]
            return self.c(self.norm(self.b(x)))

        model = Wrap(forward, table=nn.Embedding(99, 64), norm=nn.LayerNorm(64), **layers).to(dtype)
        model.b.register_forward_hook(
            lambda _, x, y: y + error * y.roll(1, -1) * (torch.arange(16) > 0)[:, None]
        )
        return model

    def run(model):
        model(torch.arange(16)[None])

    assert passes(judged((build(torch.bfloat16, 0), build(torch.float32, 0)), run, run))
    suspect = judged((build(torch.bfloat16, 0.1), build(torch.float32, 0)), run, run).suspects[0]
    assert suspect.module == "b"
    assert places(suspect) == {(0, at) for at in range(1, 16)}


def test_one_wrong_token_among_thousands_is_found_within_the_budget(judged):
    run = laid_out(layouts.right_padded, documents(*[64] * 32))
    fault = TokenFault(lambda at: (at == 40) & (torch.arange(32) == 7)[:, None], 0.5)
    result = judged((broken(fault, dtype=torch.bfloat16), transformer()), run, run, level="module")
    assert (result.suspects[0].module, places(result.suspects[0])) == (DOWN, {(7, 40)})
    assert "sketches_shortened" in told(result)


def test_padding_is_never_judged(judged):
    model = transformer()
    is_padding = layouts.padded(DOCUMENTS, "right")["attention_mask"][..., None] == 0
    model.model.norm.register_forward_hook(lambda _, x, y: y.masked_fill(is_padding, torch.nan))
    assert passes(judged((model, transformer()), PLAIN, PLAIN))


@pytest.mark.parametrize("keeps_positions", [True, False])
def test_documents_that_see_each_other_are_named_with_the_mask(judged, keeps_positions):
    def unmasked(model):
        ids = torch.cat(DOCUMENTS)[None]
        positions = torch.cat([torch.arange(len(one)) for one in DOCUMENTS])[None]
        model(ids, torch.ones_like(ids), positions if keeps_positions else None)

    suspect = judged(transformer(), unmasked, PLAIN).suspects[0]
    assert "mask" in suspect.reason
    assert suspect.module == "model.layers.0.self_attn"


@pytest.mark.parametrize("use_cache", [True, False])
def test_a_forgotten_mask_is_named(judged, use_cache):
    """Without a cache, transformers takes each pad for a document, and so is right by luck."""
    inputs = layouts.padded(DOCUMENTS, "left") | {"attention_mask": None, "use_cache": use_cache}
    suspect = judged(transformer(), lambda model: model(**inputs), PLAIN).suspects[0]
    assert "mask" in suspect.reason
    assert suspect.confidence == ("high" if use_cache else "low")


def test_positions_may_start_anywhere_only_if_they_are_rotary(judged):
    inputs = layouts.padded(DOCUMENTS, "left") | {"position_ids": None}
    result = judged(transformer(), lambda model: model(**inputs), PLAIN)
    assert passes(result)
    assert "positions_shifted" in told(result)
    suspect = judged(transformer("gpt2"), lambda model: model(**inputs), PLAIN).suspects[0]
    assert "positions differ" in suspect.reason
    assert {sequence for sequence, _ in places(suspect)} == {1, 2}


def test_sequences_that_one_run_lacks(judged):
    model, fewer = transformer(), laid_out(layouts.right_padded, DOCUMENTS[1:2])
    result = judged(model, PLAIN, fewer)
    assert passes(result)
    assert "sequence 0, sequence 2" in result.tokens[0].text
    result = judged(model, fewer, PLAIN)
    assert (result.verdict, told(result)) == ("inconclusive", ["tokens_missing"])

    other = laid_out(layouts.packed, (*DOCUMENTS[:2], *documents(9, seed=1)))
    assert judged(model, other, PLAIN).suspects[0].kind == "input"


def test_an_encoders_sequences_pair_whole_though_they_begin_alike(judged):
    first, second = (torch.cat([DOCUMENTS[0][:4], one]) for one in DOCUMENTS[1:])

    def encode(model, rows):
        inputs = layouts.padded(rows, "right")
        model(inputs["input_ids"], inputs["attention_mask"])

    model = transformer("bert", "MaskedLM")
    assert passes(
        judged(model, partial(encode, rows=[second, first]), partial(encode, rows=[first]))
    )


def test_continuous_batching_is_followed_among_requests_of_one_length(judged):
    prompt, tails = documents(6)[0], documents(7, 5, 7, 6, 7, seed=1)
    sequences = [torch.cat([prompt, tail]) for tail in tails]
    sequences[2][8] = sequences[0][8]  # then only their hidden states tell the two apart
    serve, golden = (
        partial(TinyLM.serve, sequences=sequences, prompt=6),
        partial(TinyLM.one_by_one, sequences=sequences),
    )
    result = judged(TinyLM(), serve, golden, level="module")
    assert passes(result)
    assert (result.tokens, result.layout[0].parameters["tokens"]) == ([], sum(map(len, sequences)))


def test_decoding_is_followed_with_no_positions_and_no_mask(judged):
    ids = torch.stack(documents(9, 9))

    def decode(model):
        for chunk in ids.split([5, 1, 1, 1, 1], dim=1):
            model(chunk)

    assert passes(judged((TinyLM(), TinyLM()), decode, lambda model: model(ids)))

    def forgetful(model):
        model.register_forward_pre_hook(lambda module, _: module.mixers[1].sums.clear())
        decode(model)

    suspect = judged((TinyLM(), TinyLM()), forgetful, lambda model: model(ids)).suspects[0]
    assert (suspect.module, suspect.details[-1].code) == ("mixers.1", "only_decoding")
    assert suspect.micro_step > 0


def test_tokens_first_compares_with_batch_first(judged):
    def build(time_first, flaw=1):
        def forward(self, ids):
            x = self.table(ids)
            x = (
                self.last(self.first(x.transpose(0, 1)).cumsum(0) * flaw)
                if time_first
                else self.last(self.first(x).cumsum(1))
            )
            return x.transpose(0, 1) if time_first else x

        torch.manual_seed(0)
        return Wrap(forward, table=nn.Embedding(99, 8), first=nn.Linear(8, 8), last=nn.Linear(8, 8))

    def run(model):
        model(torch.arange(12).view(3, 4))

    assert passes(judged((build(True), build(False)), run, run))
    assert judged((build(True, 1.01), build(False)), run, run).verdict == "diverged"


@pytest.mark.parametrize("changed", [2, 3])
def test_samples_in_turn_are_not_taken_for_decoding(judged, changed):
    samples = torch.randn(4, 1, 16, generator=torch.manual_seed(0))
    other = samples.clone()
    other[changed] *= -1

    def in_turn(model, batches):
        for batch in batches:
            model(batch)

    model = nn.Sequential(nn.Linear(16, 16), nn.GELU())
    result = judged(model, partial(in_turn, batches=other), partial(in_turn, batches=samples))
    assert (result.verdict, result.suspects[0].kind) == ("diverged", "input")


def test_images_pair_by_their_contents(judged):
    images, labels = torch.randn(6, 3, 8, 8, generator=torch.manual_seed(0)), torch.arange(6)

    def build(dtype=torch.float32):
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.GELU(), nn.Flatten(), nn.Linear(144, 6)).to(
            dtype
        )

    def train(model, parts, label_of=labels):
        for part in parts:
            scores = model(images[part].to(model[0].weight.dtype)).float()
            (F.cross_entropy(scores, label_of[part], reduction="sum") / 6).backward()

    golden, parts = partial(train, parts=[[*range(6)]]), [[4, 1], [0, 5, 3, 2]]
    assert passes(
        judged((build(torch.bfloat16), build()), partial(train, parts=parts), golden, trains=True)
    )
    mislabelled = partial(train, parts=parts, label_of=labels.roll(1))
    assert (
        "cross_entropy"
        in judged((build(), build()), mislabelled, golden, trains=True).suspects[0].call
    )

    model = build()
    model[1].register_forward_hook(
        lambda _, x, y: y * (1 + 0.1 * (torch.arange(len(y)) == 3).view(-1, 1, 1, 1))
    )
    suspect = judged((model, build()), partial(train, parts=parts), golden, trains=True).suspects[0]
    assert (suspect.module, places(suspect)) == ("1", {(5, 0)})


def test_mindspore_in_micro_batches_compares_with_pytorch(tmp_path, record):
    torch.manual_seed(0)
    model = Wrap(
        lambda self, ids: self.head(self.table(ids)),
        table=nn.Embedding(50, 8),
        head=nn.Linear(8, 50),
    )
    ids = np.arange(24).reshape(4, 6)

    class Port(ms_nn.Cell):
        def __init__(self):
            super().__init__()
            self.table, self.head = ms_nn.Embedding(50, 8), ms_nn.Dense(8, 50)
            for ours, theirs in zip(self.trainable_params(), model.parameters(), strict=True):
                ours.set_data(ms.Tensor(theirs.detach().numpy()))

        def construct(self, ids):
            return self.head(self.table(ids))

    target = record(Port(), lambda port: [port(ms.Tensor(ids[rows])) for rows in ([3], [1, 0, 2])])
    result = probeboard.compare(target, record(model, lambda model: model(torch.tensor(ids))))
    assert passes(result)
    assert result.log_probs.count == 20


def test_msprobes_saved_tensors_align_too(tmp_path):
    table = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)

    def dump(name, batches, flaw=0.0):
        records, tree = {}, {}
        (folder := tmp_path / name / "step0/rank0/dump_tensor_data").mkdir(parents=True)

        def saved(slot, array):
            np.save(folder / f"{slot}.npy", array)
            return tensor(array, array.dtype.name, data_name=f"{slot}.npy")

        for number, ids in enumerate(batches):
            result = (
                np.tanh(table[ids]) + np.float32(flaw) * (np.arange(ids.shape[1]) == 2)[:, None]
            )
            root = f"Module.Net.forward.{number}"
            steps = [
                ("table.Embedding", ids, table[ids]),
                ("act.Tanh", table[ids], result),
                ("Net", ids, result),
            ]
            for stem, given, made in steps:
                own = f"Module.{stem}.forward.{number}"
                records[own] = call(
                    [saved(f"{own}.input.0", given)], saved(f"{own}.output.0", made)
                )
                tree[own] = None if own == root else root
        (folder.parent / "construct.json").write_text(json.dumps(tree))
        return write_dump(tmp_path / name, records)

    ids = np.arange(20).reshape(4, 5)
    golden, parts = dump("golden", [ids]), [ids[[3, 0]], ids[[2, 1]]]
    assert passes(probeboard.compare(dump("target", parts), golden))
    suspect = probeboard.compare(dump("broken", parts, 0.1), golden).suspects[0]
    assert (suspect.module, places(suspect)) == ("act", {(sequence, 2) for sequence in range(4)})


def test_a_run_may_keep_only_the_last_logits(judged):
    ids = DOCUMENTS[0][None]
    assert passes(
        judged(transformer(), lambda model: model(ids, logits_to_keep=1), lambda model: model(ids))
    )


def test_isolation_does_not_judge_padding_either():
    golden, target = transformer(), transformer(dtype=torch.bfloat16)
    target.set_attn_implementation("sdpa")
    run = laid_out(layouts.left_padded)
    with torch.no_grad():
        assert passes(probeboard.compare_models(target, golden, run))
        TokenFault(lambda at: at >= 0, 0.03).plant(target, DOWN)
        suspect = probeboard.compare_models(target, golden, run).suspects[0]
    assert suspect.module == DOWN
