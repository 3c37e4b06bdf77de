"""`compare_models`, and `assert_agree` on two models."""

import copy
import json
import random

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import probeboard
from probeboard.testing import assert_agree
from tests.experiments.test_isolation import awkward, renamed
from tests.support.experiments import BATCH, add_noise, deep_net, record, step_of

IDS = torch.randint(3, 90, (2, 12), generator=torch.Generator().manual_seed(0))


def llama(dtype=torch.float32, layers=2):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=96,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=layers,
        num_attention_heads=2,
        initializer_range=0.1,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    return model


def train(model):
    model(IDS, labels=IDS).loss.backward()


def test_a_fault_is_confirmed_and_the_kept_runs_say_so(tmp_path):
    golden, target = llama(), llama(torch.bfloat16)
    assert_agree(target, golden, train)
    target.model.layers[1].mlp.up_proj.weight.data.mul_(2)
    page = tmp_path / "report.html"
    result = probeboard.compare_models(target, golden, train, path=tmp_path, html=page)
    [suspect] = result.suspects
    assert (suspect.module, suspect.confirmed) == ("model.layers.1.mlp.up_proj", True)
    assert suspect.impact > 0.9
    said = f"replacing {suspect.module} removes {suspect.impact:.0%} of the error in the logits"
    assert said in str(result)
    assert said in page.read_text()
    assert json.loads(json.dumps(result.to_dict()))["suspects"][0]["impact"] == suspect.impact
    assert len(result.to_dataframe()) > 100

    again = probeboard.compare(tmp_path / "target", tmp_path / "golden")
    assert (again.suspects[0].impact, again.suspects[0].confirmed) == (suspect.impact, True)
    record(tmp_path / "other", golden, train)
    other = probeboard.compare(tmp_path / "target", tmp_path / "other")
    assert (other.suspects[0].impact, other.suspects[0].confirmed) == (None, None)


def test_each_suspect_gets_its_own_impact():
    golden, target = deep_net(count=4), deep_net(count=4)
    add_noise(target.blocks[0].down, 1e-3)
    add_noise(target.blocks[2].down, 0.3)
    for model in (target, golden):
        model.unused = nn.Linear(32, 32)
        model.blocks[1].register_forward_hook(
            lambda *call, model=model: model.unused(call[2]).grad_fn and None
        )
    add_noise(target.unused, 0.5)
    large, small, idle = probeboard.compare_models(target, golden, step_of).suspects
    assert (large.module, large.confirmed, large.impact > 0.95) == ("blocks.2.down", True, True)
    assert (small.module, small.confirmed, small.impact < 0.05) == ("blocks.0.down", True, True)
    assert "once the other suspects are replaced" in small.reason
    assert (idle.module, idle.confirmed, idle.impact) == ("unused", False, 0)


def test_a_fault_in_backward_is_confirmed_by_the_gradients():
    golden, target = deep_net(count=3), deep_net(count=3)
    act = target.blocks[2].act
    act.forward = lambda x: nn.GELU.forward(act, x.detach() + 2 * (x - x.detach()))
    with pytest.raises(AssertionError, match=r"blocks.2.act removes 100% of the error in the grad"):
        assert_agree(target, golden, step_of)


def test_one_mistake_in_every_layer_is_replaced_in_all():
    golden, target = deep_net(count=4), deep_net(count=4)
    for block in target.blocks:
        block.norm.eps = 0.1
    [suspect] = probeboard.compare_models(target, golden, step_of).suspects
    assert (suspect.kind, suspect.impact) == ("argument", 1)


def test_nan_is_confirmed_in_a_renamed_module():
    golden = deep_net(count=3)
    target = renamed(golden)
    target[0][1].gelu.register_forward_hook(lambda *call: call[2].log())
    [suspect] = probeboard.compare_models(target, golden, step_of).suspects
    assert (suspect.module, suspect.impact, suspect.confirmed) == ("0.1.gelu", 1, True)


def test_generation_follows_the_golden_tokens(tmp_path):
    def generate(model):
        return model.generate(IDS[:1, :5], max_new_tokens=5, do_sample=False, pad_token_id=0)

    golden, target = llama(), llama(torch.bfloat16)
    add_noise(target.model.layers[0].self_attn.v_proj, 2)
    expected = record(tmp_path / "golden", golden, generate, tensors=True, level="module")
    assert not torch.equal(generate(target), expected)
    options = {"reference": tmp_path / "golden", "isolate": True, "level": "module"}
    assert torch.equal(record(tmp_path / "run", target, generate, **options), expected)
    [suspect] = probeboard.compare_models(target, golden, generate).suspects
    assert (suspect.module, suspect.confirmed) == ("model.layers.0.self_attn.v_proj", True)


def test_sampling_that_rounding_turns_another_way_is_no_fault():
    def sample(model):
        return model.generate(IDS[:, :5], max_new_tokens=8, do_sample=True, pad_token_id=0)

    golden, target = llama(), llama(torch.bfloat16)

    def parts_ways(seed):
        drawn = [(torch.manual_seed(seed), sample(model))[1] for model in (golden, target)]
        return not torch.equal(drawn[0][:, :-1], drawn[1][:, :-1])

    torch.manual_seed(next(filter(parts_ways, range(100))))
    result = probeboard.compare_models(target, golden, sample, level="module")
    assert (result.verdict, result.tokens[0].code) == ("noise", "parts_by_sampling")


def test_autocast_is_no_fault():
    golden, target = llama(), llama()

    def run(model):
        with torch.autocast("cpu", enabled=model is target):
            model(IDS)

    assert assert_agree(target, golden, run).verdict == "noise"


@pytest.mark.parametrize("fails_at", [None, 0, 2])
def test_the_models_are_left_as_they_were(fails_at):
    golden, target = awkward(), awkward()
    add_noise(target.first, 0.2)
    optimizers = {model: torch.optim.Adam(model.parameters()) for model in (target, golden)}
    started = []

    def run(model):
        started.append((torch.rand(1).item(), random.random(), np.random.rand()))
        model(BATCH)["logits"].square().mean().backward()
        optimizers[model].step()
        model.eval()
        if len(started) - 1 == fails_at:
            raise KeyboardInterrupt

    def state():
        gradients = [[one.grad for one in model.parameters()] for model in optimizers]
        modes = [model.drop.training for model in optimizers]
        moments = [one.state_dict()["state"] for one in optimizers.values()]
        weights = [model.state_dict() for model in optimizers]
        drawn = [torch.get_rng_state(), random.getstate()[1], np.random.get_state()[1]]
        return copy.deepcopy([gradients, modes, moments, weights, drawn])

    for model, optimizer in optimizers.items():
        for weight in model.parameters():
            weight.grad = torch.ones_like(weight)
        optimizer.step()
    before = state()
    if fails_at is None:
        [suspect] = probeboard.compare_models(target, golden, run).suspects
        assert (suspect.module, suspect.confirmed) == ("first", True)
    else:
        with pytest.raises(KeyboardInterrupt):
            probeboard.compare_models(target, golden, run)
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert len(set(started)) == 1


def test_equal_models_run_once_each():
    runs = []
    result = assert_agree(deep_net(count=1), deep_net(count=1), lambda m: runs.append(step_of(m)))
    assert (result.verdict, len(runs)) == ("identical", 2)


def test_one_batch_serves_two_dtypes():
    target = deep_net(torch.bfloat16, 1)
    assert assert_agree(target, deep_net(count=1), lambda model: model(BATCH)).verdict == "noise"
    assert not target._forward_pre_hooks


def test_a_run_that_ignores_its_model_is_refused():
    golden = deep_net(count=1)
    with pytest.raises(probeboard.InputError, match="did not call the model"):
        probeboard.compare_models(deep_net(count=1), golden, lambda _: golden(BATCH))
    with pytest.raises(probeboard.InputError, match="a function"):
        assert_agree(deep_net(count=1), deep_net(count=1))


def test_the_runs_are_uploaded(server):
    golden, target = deep_net(count=1), deep_net(count=1)
    add_noise(target.head, 0.1)
    probeboard.compare_models(target, golden, step_of, server=server.url, name="port")
    runs = {run["name"]: run for run in server.client.runs()}
    assert runs.keys() == {"port golden", "port target", "port isolated"}
    result = server.client.compare(runs["port isolated"], runs["port golden"])["result"]
    assert (result["isolated"], result["suspects"][0]["confirmed"]) == (True, True)
