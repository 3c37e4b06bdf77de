"""What can be told from dumps that hold only msprobe's four statistics."""

import json
from itertools import pairwise

import numpy as np
import pytest

from tests.support.cli import result_of
from tests.support.dumps import call, number, tensor, write_dump

RANDOM = np.random.default_rng(0)
NAMES = ("a", "b", "c", "d")
WEIGHTS, GRADIENTS = ({name: RANDOM.normal(size=(8, 8)) for name in NAMES} for _ in range(2))
X = RANDOM.normal(size=(4, 8))


def sgd_dump(root, rates):
    """One step. `rates` gives the weights that are updated, in the optimizer's order."""
    records, parents = {}, {}
    for name in NAMES:
        forward = call([tensor(X)], tensor(X @ WEIGHTS[name]))
        parameters = {"weight": tensor(WEIGHTS[name], requires_grad=True)}
        records[f"Module.{name}.Linear.forward.0"] = forward | {"parameters": parameters}
    for name in NAMES:
        records[f"Module.{name}.Linear.parameters_grad.0"] = {"weight": [tensor(GRADIENTS[name])]}
    for place, (name, rate) in enumerate(rates.items()):
        weight, gradient = WEIGHTS[name], GRADIENTS[name]
        step = f"Tensor.add_.{place}.forward"
        inputs = [tensor(weight), tensor(gradient)]
        records[step] = call(inputs, tensor(weight - rate * gradient), alpha=number(-rate))
        parents[step] = "optimizer"
    write_dump(root, records)
    (root / "step0" / "rank0" / "construct.json").write_text(json.dumps(parents))
    return root


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ({"d": 0.1, "a": 0.1, "c": 0.1, "b": 0.1}, []),
        ({"a": 0.1, "c": 0.1, "d": 0.1, "b": 0.3}, [("b", "update_factor_changed")]),
        ({"a": 0.1, "b": 0.1, "d": 0.1}, [("c", "updated_only_in_golden")]),
    ],
)
def test_an_optimizer_is_compared_weight_by_weight(tmp_path, rates, expected):
    golden = sgd_dump(tmp_path / "golden", dict.fromkeys(NAMES, 0.1))
    suspects = result_of("compare", sgd_dump(tmp_path / "target", rates), golden)["suspects"]
    assert [(one["module"], one["reason_code"]) for one in suspects] == expected


def test_a_sum_that_cancels_is_judged_by_its_terms(tmp_path):
    def dump(name, total):
        record = call(
            [tensor(X, "bfloat16"), tensor(0.01 - X, "bfloat16")], tensor(total, "bfloat16")
        )
        record["input_args"][0]["Max"] += 0.001 * (name != "golden")
        return write_dump(tmp_path / name, {"Tensor.add.0.forward": record})

    golden, scatter = dump("golden", np.full_like(X, 0.01)), RANDOM.normal(size=X.shape)
    assert result_of("compare", dump("near", 0.01 + 0.002 * scatter), golden)["verdict"] == "noise"
    assert result_of("compare", dump("far", 0.01 + 0.5 * scatter), golden)["verdict"] == "diverged"


def test_errors_that_build_up_in_float32_are_no_pass(tmp_path):
    def dump(name, growth):
        values = [
            np.tile(X, (16, 1)) * (1 + step / 100) * (1 + 1e-6 * growth**step) for step in range(24)
        ]
        records = {
            f"Torch.mix.{step}.forward": call([tensor(x)], tensor(y))
            for step, (x, y) in enumerate(pairwise(values))
        }
        return write_dump(tmp_path / name, records)

    assert result_of("compare", dump("target", 1.6), dump("golden", 1.0))["verdict"] == "diverged"
