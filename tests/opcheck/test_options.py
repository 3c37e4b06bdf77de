"""A check leaves training as it was, and does what its options say."""

import json
from contextlib import ExitStack

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from probeboard.collector import OpCheck, OptionError
from probeboard.collector.opcheck import checker
from probeboard.compat.pytorch import PrecisionDebugger, PtdbgDispatch
from tests.support.cli import result_of
from tests.support.kernels import Broken, checked, checks_in, group, named, scaled, training
from tests.support.server import wait_for


def state_after(train, *contexts):
    with torch.random.fork_rng([]), ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        return [*train().state_dict().values(), torch.get_rng_state()]


@pytest.mark.parametrize(
    ("model", "dtype", "options"),
    [
        ("transformer", torch.bfloat16, {}),
        ("conv", torch.float32, {"workers": 2}),
        ("transformer", torch.float32, {"perturb": "noise"}),
    ],
)
def test_training_is_bit_identical(tmp_path, model, dtype, options):
    plain = state_after(training(model, dtype, steps=2))
    watched = state_after(training(model, dtype, steps=2), OpCheck(tmp_path, **options))
    assert all(map(torch.equal, plain, watched))
    assert {check.status for check in checks_in(tmp_path)} - {"unchecked"} == {"passed"}


def test_workers_give_the_same_report_within_their_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(checker, "_MAX_WAITING_BYTES", 20_000)
    reports = []
    for workers in (0, 2):
        checked(tmp_path, training(), Broken("aten.mm", scaled(1.001)), workers=workers)
        reports.append([(one.name, one.module, one.status) for one in checks_in(tmp_path)])
    assert reports[0] == reports[1]


def test_an_optimizers_step_ends_a_step(tmp_path):
    checked(tmp_path, training(steps=3), steps="1-2", include="aten._foreach_lerp_")
    assert sorted(path.name for path in tmp_path.glob("step*")) == ["step1", "step2"]
    assert [check.phase for check in checks_in(tmp_path)] == ["optimizer"] * 2


def test_a_batch_is_made_in_the_step_that_takes_it(tmp_path):
    model = torch.nn.Linear(2, 2)
    optimizers = [torch.optim.SGD([weight], 0.1) for weight in model.parameters()]

    def train():
        for _ in range(2):
            model(torch.ones(2).cos()).sum().backward()
            for optimizer in optimizers:
                optimizer.step()

    checked(tmp_path, train, include="cos")
    assert [len(checks_in(step)) for step in sorted(tmp_path.glob("step*"))] == [1, 1]


def test_lists_and_sampling(tmp_path):
    result = checked(
        tmp_path, training(), include=["block.linear*", "typo"], exclude=["sum", "*.add"]
    )
    assert {(one.module, one.operator) for one in checks_in(tmp_path)} == {
        (f"block.linear{n}", operator) for n in (1, 2) for operator in ("aten.addmm", "aten.mm")
    }
    assert "'typo' matched no operator" in result["warnings"][0]
    tensors = [torch.ones(3)] * 5 + [torch.ones(4), torch.ones(3).half()]
    result = checked(tmp_path, lambda: [x.exp() for x in tensors], samples=2)
    assert (result["calls"]["passed"], result["calls"]["skipped"]) == (4, {"sampled": 3})


@pytest.mark.parametrize(
    ("save", "saved"),
    [
        ("none", []),
        ("failing", ["aten.exp"]),
        (["sin"], ["aten.sin"]),
        ("all", ["aten.exp", "aten.sin"]),
    ],
)
def test_whose_tensors_are_saved(tmp_path, save, saved):
    x = torch.randn(5)
    checked(tmp_path, lambda: x.exp().sin(), Broken("aten.exp", scaled(1.1)), save=save)
    assert [one.operator for one in checks_in(tmp_path) if one.outputs[0].actual.saved] == saved


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputed_modules_keep_their_names(tmp_path, reentrant):
    class Model(torch.nn.Sequential):
        def forward(self, x):
            return checkpoint(self[1], self[0](x), use_reentrant=reentrant)

    model = Model(torch.nn.Linear(3, 3), torch.nn.Sequential(torch.nn.GELU()))
    checked(tmp_path, lambda: model(torch.ones(2, 3)).sum().backward(), include=["gelu", "mm"])
    assert {(one.operator, one.module) for one in checks_in(tmp_path)} == {
        *(
            ("aten.addmm", "0"),
            ("aten.mm", "0"),
            ("aten.gelu", "1.0"),
            ("aten.gelu_backward", "1.0"),
        )
    }


def test_missing_evidence_is_no_pass(tmp_path):
    assert checked(tmp_path, lambda: None)["verdict"] == "inconclusive"
    with pytest.raises(KeyError), OpCheck(tmp_path):
        {}[torch.ones(1).exp()]
    assert result_of("ops", tmp_path)["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    "options",
    [{"save": "some"}, {"samples": 0}, {"perturb": "noise", "fix": "mm"}, {"phases": "up"}],
)
def test_a_wrong_option_is_refused_at_once(tmp_path, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        OpCheck(tmp_path, **options)


@pytest.mark.parametrize("perturb", [None, "precision"])
def test_fix_mode_undoes_the_fault(tmp_path, perturb):
    def spoil(result, *_):
        return result * (2 if result.dtype == torch.bfloat16 else 1)

    layer, x = torch.nn.Linear(8, 8, dtype=torch.bfloat16), torch.randn(4, 8, dtype=torch.bfloat16)
    with Broken("aten.addmm", spoil), OpCheck(tmp_path, fix="addmm", perturb=perturb):
        result = layer(x)
    torch.testing.assert_close(result, layer(x))
    assert (
        "training went on with the reference" in result_of("ops", tmp_path)["suspects"][0]["reason"]
    )


@pytest.mark.parametrize("perturb", ["precision", "noise", "bit", "swap", "repeat"])
def test_healthy_training_is_not_sensitive(tmp_path, perturb):
    result = checked(tmp_path, training(dtype=torch.bfloat16), perturb=perturb)
    assert (result["verdict"], result["warnings"]) == ("clean", [])


def test_a_repeat_finds_a_kernel_that_is_not_deterministic(tmp_path):
    def jitter(result, *_):
        return result * (1 + 2e-7 * torch.randn(result.shape))

    result = checked(tmp_path, training(), Broken("aten.gelu_backward", jitter), perturb="repeat")
    assert named(result) == ["aten.gelu_backward"]


@pytest.mark.parametrize("perturb", ["noise", "bit"])
def test_an_unstable_call_fails_unless_the_warm_up_saw_as_much(tmp_path, perturb):
    weight = torch.nn.Parameter(torch.tensor([[1.0, 1.0], [1.0, 1 + 9 * 2**-23]]))
    optimizer = torch.optim.SGD([weight], 0.0)

    def train():
        for _ in range(2):
            weight.inverse().sum().backward()
            optimizer.step()

    options = {"perturb": perturb, "include": "inv"}
    assert checked(tmp_path, train, **options)["suspects"][0]["reason_code"] == "op_unstable"
    checked(tmp_path, train, warmup=1, **options)
    assert [check.status for check in checks_in(tmp_path)] == ["unchecked", "passed"]


def test_ptdbg_dispatch(tmp_path):
    train = training()
    with Broken("aten.gelu", scaled(1.001)), PtdbgDispatch("auto", dump_path=tmp_path, tag="a"):
        train()
    assert named(result_of("ops", tmp_path)) == ["aten.gelu"]


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ("run_ut", {"white_list": ["linear"]}),
        ("free_benchmark", {"list": ["Functional.linear"], "fuzz_stage": "backward"}),
    ],
)
def test_msprobes_tasks(tmp_path, server, task, keys):
    config, out, train = tmp_path / "config.json", tmp_path / "out", training()
    config.write_text(json.dumps({"task": task, "dump_path": str(out), "step": [1], task: keys}))
    debugger = PrecisionDebugger(config, server=server.url, name=task)
    with Broken("aten.mm", scaled(1.001)):
        for _ in range(2):
            debugger.start()
            train()
            debugger.stop()
            debugger.step()
    debugger._close()  # or its upload would go on through other tests
    result = result_of("ops", out)
    assert (named(result), result["suspects"][0]["step"]) == (["aten.mm"], 1)
    wait_for(lambda: [run for run in server.client.items("/runs", search=task) if run["steps"]])
    assert group(result, "aten.addmm")["status"] == "passed"
