from math import inf, nan

import pytest
import torch

from tests.support.captures import Wrap, capture_of
from tests.support.cli import result_of
from tests.support.dumps import call, number, tensor, write_dump

X, Y, LOSS = tensor([1, 2]), tensor([3, 5]), tensor(0.5)


@pytest.fixture
def scan(tmp_path):
    return lambda records: result_of("overflow", write_dump(tmp_path, records))


def calls(suspects):
    return [suspect["call"] for suspect in suspects]


def test_fp16_overflow_is_blamed_and_the_mask_is_not(corpus):
    result = result_of("overflow", corpus("pt26-fp16-overflow") / "target")
    assert calls(result["suspects"]) == ["Functional.linear.7.forward"]
    assert result["suspects"][0]["module"] == "blocks.1.mlp.fc2"
    assert "Tensor.masked_fill.0.forward" in calls(result["harmless"])
    assert "head" in [hop["module"] for hop in result["spread"]]


def test_a_mask_alone_is_clean(corpus):
    assert result_of("overflow", corpus("pt26-fp16-overflow") / "golden")["verdict"] == "clean"


def test_nan_is_followed_across_ranks(corpus):
    result = result_of("overflow", corpus("pt26-dist-nan") / "target")
    found = [(one["step"], one["rank"], one["call"]) for one in result["suspects"]]
    assert found == [(1, 1, "Torch.log.0.forward")]
    senders = {h["rank"]: h["from_rank"] for h in result["spread"] if h["from_rank"] is not None}
    assert senders == {0: 1, 2: 0, 3: 1}


@pytest.mark.parametrize("dump", ["pt8-overflow-task/target", "pt26-structure/target"])
def test_a_dump_that_cannot_show_it_is_inconclusive(corpus, dump):
    case, _, side = dump.partition("/")
    assert result_of("overflow", corpus(case) / side)["verdict"] == "inconclusive"


def test_a_carrier_is_not_a_producer(scan):
    result = scan(
        {
            "Torch.exp.0.forward": call([tensor([1, 200])], tensor([2, inf])),
            "Torch.sin.0.forward": call([tensor([2, inf])], tensor([1, nan])),
            "Tensor.sum.0.forward": call([tensor([1, nan])], tensor(nan)),
        }
    )
    assert calls(result["suspects"]) == ["Torch.exp.0.forward"]
    assert result["suspects"][0]["reason_code"] == "born_too_large"


def test_nan_in_the_data_is_an_input(scan):
    (suspect,) = scan({"Tensor.sum.0.forward": call([tensor([1, nan])], tensor(nan))})["suspects"]
    assert suspect["kind"] == "input"


def test_nan_in_a_weight_is_a_parameter(scan):
    weight = tensor([[1, nan], [2, 3]], requires_grad=True)
    result = scan({"Functional.linear.0.forward": call([X, weight], tensor([nan, 8]))})
    assert result["suspects"][0]["kind"] == "parameter"


def test_born_in_backward(scan):
    result = scan(
        {
            "Torch.sqrt.0.forward": call([tensor([0, 4])], tensor([0, 2])),
            "Torch.sqrt.0.backward": {"input": [tensor([1, 1])], "output": [tensor([inf, 0.25])]},
        }
    )
    assert [(one["call"], one["phase"]) for one in result["suspects"]] == [
        ("Torch.sqrt.0.backward", "backward")
    ]


def test_a_value_that_is_gone_in_time_is_harmless(scan):
    result = scan(
        {
            "Torch.log.0.forward": call([tensor([-1, 1])], tensor([nan, 0])),
            "Torch.nan_to_num.0.forward": call([tensor([nan, 0])], X),
            "Tensor.mean.0.forward": call([X], LOSS),
        }
    )
    assert result["verdict"] == "clean"
    assert [one["reason_code"] for one in result["harmless"]] == ["harmless_gone"]


def test_an_unwritten_buffer_is_harmless(scan):
    junk = tensor([nan, 7])
    result = scan(
        {
            "Torch.empty.0.forward": call([number(2)], junk),
            "Tensor.copy_.0.forward": call([junk, Y], Y),
            "Tensor.mean.0.forward": call([Y], LOSS),
        }
    )
    assert result["verdict"] == "clean"
    assert calls(result["harmless"]) == ["Torch.empty.0.forward"]


def test_a_wholly_masked_row_is_a_birth(scan):
    masked = tensor([[3, -inf], [-inf, -inf]])
    result = scan(
        {
            "Tensor.masked_fill.0.forward": call([tensor([[3, 1], [2, 2]]), number(-inf)], masked),
            "Functional.softmax.0.forward": call([masked], tensor([[1, 0], [nan, nan]])),
        }
    )
    assert calls(result["suspects"]) == ["Functional.softmax.0.forward"]


def test_saturation_is_named(scan):
    wide, clipped = tensor([300, 400], "float16"), tensor([100, 65504], "float16")
    result = scan({"Torch.matmul.0.forward": call([wide, wide], clipped)})
    assert result["suspects"][0]["reason_code"] == "saturated"


def test_an_infinite_scalar_is_no_finite_input(tmp_path):
    model = Wrap(lambda _, x: x * inf)
    capture_of(tmp_path, lambda: model(torch.ones(3)), model)
    reason = result_of("overflow", tmp_path)["suspects"][0]["reason"]
    assert reason.startswith("Inf is born here, in a call whose scalar argument 1 is Inf")


def test_a_scalar_carries_what_its_tensor_held(tmp_path):
    model = Wrap(lambda _, x: x * (x * 100).exp().sum().item())
    capture_of(tmp_path, lambda: model(torch.ones(3)), model)
    suspects = result_of("overflow", tmp_path)["suspects"]
    assert [one["call"] for one in suspects] == ["Tensor.exp.0.forward"]


def test_an_unread_tensor_is_not_taken_for_a_finite_one(tmp_path):
    unread = {**tensor([1]), "Max": None, "Min": None, "Mean": None, "Norm": None}
    loss = "Functional.mse_loss.0.forward"
    born = write_dump(tmp_path / "born", {loss: call([unread], tensor([nan]))})
    assert result_of("overflow", born)["suspects"][0]["reason_code"] == "first_seen"
    blind = write_dump(tmp_path / "blind", {loss: call([tensor([1]), tensor([2])], unread)})
    assert result_of("overflow", blind)["verdict"] == "inconclusive"
