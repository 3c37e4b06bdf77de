"""Operators that a plain rerun would get wrong, and those that need a reference of their own."""

import pytest
import torch
import torch.nn.functional as F

from tests.support.kernels import Broken, checked, checks_in, group, named, scaled

TIES = torch.tensor([[1.0, 3.0, 3.0, 0.0], [2.0, 2.0, 2.0, 2.0]])


@torch.library.custom_op("opcheck_tests::fused", mutates_args=())
def fused(x: torch.Tensor, gain: float) -> torch.Tensor:
    return x.tanh() * gain * 1.01


def test_in_place_and_out_are_judged_from_what_was_there_before(tmp_path):
    x, out = torch.randn(10), torch.full((10,), torch.nan)

    def work():
        x.mul_(x)
        torch.add(x, 1, out=out)
        torch._foreach_add_([x, out], 2.0)
        torch.empty(4, 5)[:, 0].fill_(1)

    result = checked(tmp_path, work)
    assert (result["verdict"], result["calls"]["passed"]) == ("clean", 4)
    for operator in ("aten.mul_", "aten.add"):
        assert named(checked(tmp_path, work, Broken(operator, scaled(1.001)))) == [operator]


def test_batch_norms_running_statistics_are_checked(tmp_path):
    def forget(result, _x, _weight, _bias, mean, *_):
        mean.zero_()
        return result

    norm, x = torch.nn.BatchNorm1d(3), torch.randn(8, 3)
    result = checked(tmp_path, lambda: norm(x), Broken("aten.native_batch_norm", forget))
    assert result["suspects"][0]["slot"].endswith("output.running_mean")


def test_a_view_is_skipped_unless_it_points_elsewhere(tmp_path):
    x = torch.randn(4, 4)
    assert checked(tmp_path, lambda: x[1].exp())["calls"]["skipped"] == {"view": 1}
    broken = Broken("aten.select", lambda _, base, axis, at: base.select(axis, at + 1))
    assert named(checked(tmp_path, lambda: x[1].exp(), broken)) == ["aten.select"]


@pytest.mark.parametrize(
    ("operator", "work", "indices", "verdict"),
    [
        ("aten.argmax", lambda: TIES.argmax(1), [2, 3], "clean"),
        ("aten.argmax", lambda: TIES.argmax(1), [0, 3], "failed"),
        ("aten.argmax", lambda: TIES.argmax(1), [1, 4], "failed"),
        ("aten.topk", lambda: TIES.topk(2), [[2, 1], [3, 0]], "clean"),
        ("aten.topk", lambda: TIES.topk(2), [[1, 1], [3, 0]], "failed"),
        ("aten.max", lambda: TIES.max(1, keepdim=True), [[2], [1]], "clean"),
        ("aten.sort", lambda: TIES.sort(stable=True), [[3, 0, 2, 1], [0, 1, 2, 3]], "failed"),
        ("aten.max_pool2d_with_indices", lambda: F.max_pool2d(TIES[None], 2), [[[1, 2]]], "clean"),
        ("aten.max_pool2d_with_indices", lambda: F.max_pool2d(TIES[None], 2), [[[0, 2]]], "failed"),
    ],
)
def test_any_index_of_a_tie_is_right(tmp_path, operator, work, indices, verdict):
    def choose(result, *_):
        return (
            (result[0], torch.tensor(indices))
            if isinstance(result, tuple)
            else torch.tensor(indices)
        )

    assert checked(tmp_path, work, Broken(operator, choose))["verdict"] == verdict


def test_repeated_indices_leave_a_write_undefined(tmp_path):
    def first_stays(result, _, indices, values):
        result[indices[0][0]] = values[0]
        return result

    x, at, values = torch.zeros(3), torch.tensor([1, 1]), torch.tensor([5.0, 7.0])
    checked(tmp_path, lambda: x.index_put((at,), values), Broken("aten.index_put", first_stays))
    assert [check.excuse for check in checks_in(tmp_path)] == ["undefined"]


def test_random_operators_are_not_rerun_but_dropouts_rate_is_checked(tmp_path):
    x = torch.randn(4000)

    def work():
        return torch.randn(3), torch.native_dropout(x, 0.25, True), F.dropout(x, 0.5)

    result = checked(tmp_path, work)
    assert (result["verdict"], group(result, "aten.randn")["status"]) == ("clean", "unchecked")
    too_few = Broken("aten.bernoulli_", lambda mask, *_: mask.bernoulli_(0.4))
    assert named(checked(tmp_path, work, too_few)) == ["aten.bernoulli_"]
    unscaled = Broken("aten.native_dropout", scaled(0.75))
    assert named(checked(tmp_path, work, unscaled)) == ["aten.native_dropout"]


def test_inference_mode_is_taken_apart_into_kernels(tmp_path):
    layer, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
    with torch.inference_mode():
        result = checked(tmp_path, lambda: layer(x), Broken("aten.addmm", scaled(1.001)))
    assert named(result) == ["aten.addmm"]


def test_a_custom_operator_is_unchecked_until_it_has_a_reference(tmp_path):
    x = torch.randn(10)

    def run(**options):
        return checked(tmp_path, lambda: fused(x, 2.0), **options)

    result = run()
    assert (result["verdict"], result["calls"]["passed"]) == ("inconclusive", 0)
    right = {torch.ops.opcheck_tests.fused: lambda x, gain: x.tanh() * gain}
    assert named(run(references=right)) == ["opcheck_tests.fused"]
    raising = run(references={"opcheck_tests::fused": lambda x, gain: 1 / 0})
    assert raising["operators"][0]["worst"][0]["detail"] == "ZeroDivisionError: division by zero"


def test_sparse_tensors_are_listed_as_unchecked(tmp_path):
    sparse, dense = torch.eye(3).to_sparse(), torch.ones(3, 3)
    checked(tmp_path, lambda: sparse @ dense)
    assert [(one.excuse, one.detail) for one in checks_in(tmp_path)] == [
        ("unreadable", "sparse_coo")
    ]


def test_a_grouped_product_is_checked_up_to_its_last_group(tmp_path):
    rows, experts = torch.randn(12, 16), torch.randn(2, 16, 16)
    ends = torch.tensor([4, 10], dtype=torch.int32)

    def work():
        torch._grouped_mm(rows, experts, ends)

    assert checked(tmp_path, work)["verdict"] == "clean"
    assert checked(tmp_path, work, Broken("aten._grouped_mm", scaled(1.001)))["verdict"] == "failed"
