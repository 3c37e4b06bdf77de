"""Runs that choose their own tokens."""

from functools import partial

import pytest
import torch

import probeboard
from benchmarks.planted import layouts
from tests.support.decoders import documents, passes, told, transformer

PROMPTS = layouts.padded(documents(6, 4), "left")


def generate(model, count=5, seed=0, **options):
    torch.manual_seed(seed)
    ids, mask = PROMPTS["input_ids"], PROMPTS["attention_mask"]
    settings = {"max_new_tokens": count, "eos_token_id": None, "use_cache": True} | options
    generate.made = model.generate(ids, attention_mask=mask, **settings)


def trainer_on(made):
    """As a trainer scores a rollout: padded on the right, last token included, with backward."""
    return partial(layouts.right_padded, documents=[made[0], made[1, 2:]])


def test_a_rollout_compares_with_the_trainer_and_gives_each_chosen_tokens_gap(record):
    narrow, model = transformer(dtype=torch.bfloat16), transformer()
    logits = []
    narrow.register_forward_hook(lambda _, given, result: logits.append(result.logits[:, -1]))
    rollout, made = record(narrow, partial(generate, do_sample=True, top_k=4)), generate.made
    result = probeboard.compare(rollout, record(model, trainer_on(made), trains=True))
    assert passes(result)

    of_rollout = torch.stack(logits, 1).float().log_softmax(-1).gather(2, made[:, 6:, None])[..., 0]
    for sequence, ids in zip(result.log_probs.sequences, (made[0], made[1, 2:]), strict=True):
        of_trainer = (
            model(ids[None]).logits[0, -6:-1].log_softmax(-1).gather(1, ids[-5:, None])[:, 0]
        )
        assert sequence.positions == list(range(len(ids) - 5, len(ids)))
        assert sequence.gaps == pytest.approx(
            (of_rollout[sequence.sequence] - of_trainer).tolist(), abs=1e-5
        )
    sizes = torch.tensor([gap for one in result.log_probs.sequences for gap in one.gaps]).abs()
    assert (result.log_probs.mean, result.log_probs.maximum) == pytest.approx(
        (sizes.mean().item(), sizes.max().item()), abs=1e-6
    )


@pytest.mark.parametrize("options", [{"use_cache": False}, {"cache_implementation": "static"}])
def test_the_kind_of_cache_does_not_matter(judged, options):
    result = judged(transformer(), partial(generate, **options), generate)
    assert passes(result)
    assert result.tokens == []


def test_decoding_that_stops_early_is_no_pass(judged):
    result = judged(transformer(), partial(generate, count=3), partial(generate, count=6))
    assert (result.verdict, told(result)) == ("inconclusive", ["tokens_missing"])


@pytest.mark.parametrize("level", ["op", "module"])
def test_runs_that_sample_part_with_no_alarm(judged, level):
    target, golden = (partial(generate, do_sample=True, seed=seed) for seed in (0, 1))
    result = judged(transformer(), target, golden, level=level)
    assert passes(result)
    assert told(result) == ["parts_by_sampling"] * 2
    assert [one.parameters["position"] for one in result.tokens] == [6, 4]


def second_best_at(length):
    def process(ids, scores):
        return (
            scores.scatter(1, scores.argmax(1, keepdim=True), -torch.inf)
            if ids.shape[1] == length
            else scores
        )

    return partial(generate, logits_processor=[process])


def test_a_choice_that_no_near_tie_explains_is_a_finding(judged):
    suspect = judged(transformer(), second_best_at(8), generate).suspects[0]
    assert suspect.reason_code == "choice_unexplained"
    assert (suspect.tokens[0].sequence, suspect.tokens[0].position) == (0, 8)


def test_a_near_tie_is_told_and_nothing_after_it_is_compared(judged):
    """Each token has a twin with the same logit, so the second best is as good as the best."""
    model = transformer()
    model.lm_head.weight.data[1::2] = model.lm_head.weight.data[::2]
    result = judged(model, second_best_at(8), generate)
    assert passes(result)
    assert told(result) == ["parts_at_near_tie"] * 2
    assert result.layout[0].parameters["tokens"] == 8 + 6


def test_a_golden_run_that_is_not_greedy_leaves_a_choice_unjudged(judged):
    result = judged(transformer(), generate, second_best_at(8))
    assert (result.verdict, result.doubts[0].code) == ("inconclusive", "choice_unjudged")


def test_beams_are_followed_through_the_reordered_cache(record):
    model = transformer()
    beams = record(model, partial(generate, num_beams=3, count=6))
    with torch.no_grad():
        golden = record(model, trainer_on(generate.made))
    result = probeboard.compare(beams, golden)
    assert passes(result)
    assert result.layout[0].parameters["tokens"] >= 11 + 9

    layouts.FAULTS["while decoding"].plant(model, "model.layers.0.mlp.up_proj")
    broken = record(model, partial(generate, num_beams=3, count=6))
    assert probeboard.compare(broken, beams).suspects[0].module == "model.layers.0.mlp.up_proj"


def test_an_encoder_and_its_decoder(record):
    model = transformer("t5", "Seq2SeqLM")
    rollout, made = record(model, generate), generate.made
    inputs = {name: PROMPTS[name].flip(0) for name in ("input_ids", "attention_mask")}
    golden = record(model, lambda model: model(**inputs, decoder_input_ids=made.flip(0)))
    assert passes(probeboard.compare(rollout, golden))

    path = "decoder.block.1.layer.1.EncDecAttention.o"
    model.get_submodule(path).register_forward_hook(lambda _, x, y: y * 1.0001)
    assert probeboard.compare(record(model, generate), golden).suspects[0].module == path
