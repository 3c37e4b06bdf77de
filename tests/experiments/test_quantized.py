"""Quantized layers are held to their own step size, and ranked by what each costs."""

import copy

import pytest
import torch
from torch import nn
from torchao import quantization as ao

import probeboard
from tests.support.experiments import BATCH, deep_net, record

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
FAULTY = "blocks.1.up"


def forward(model):
    with torch.no_grad():
        return model(BATCH)


def with_torchao(config):
    def quantize(model):
        ao.quantize_(model, config)
        return model

    return quantize


def dynamic(model):
    return torch.ao.quantization.quantize_dynamic(model, {nn.Linear})


def static(model):
    for block in model.blocks:
        block.up = torch.ao.quantization.QuantWrapper(block.up)
        block.up.qconfig = torch.ao.quantization.get_default_qconfig(
            torch.backends.quantized.engine
        )
    forward(prepared := torch.ao.quantization.prepare(model.eval()))
    return torch.ao.quantization.convert(prepared)


def double_scale(layer):
    layer = getattr(layer, "module", layer)
    if not callable(layer.weight):
        layer.weight.scale.mul_(2)
        return
    weight = layer.weight().dequantize() * 2
    scale = weight.abs().max().item() / 127
    layer.set_weight_bias(torch.quantize_per_tensor(weight, scale, 0, torch.qint8), layer.bias())


RECIPES = {
    "int8": with_torchao(ao.Int8WeightOnlyConfig()),
    "int8 activations": with_torchao(ao.Int8DynamicActivationInt8WeightConfig()),
    "int4": with_torchao(ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(16))),
    "float8": with_torchao(ao.Float8WeightOnlyConfig()),
    "dynamic": dynamic,
    "static": static,
}


@pytest.mark.parametrize("level", ["op", "module"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_healthy_is_noise_and_a_wrong_scale_is_named(tmp_path, recipe, level):
    golden = deep_net(count=2).eval()
    target = RECIPES[recipe](copy.deepcopy(golden))
    record(tmp_path / "golden", golden, forward, level=level, tensors=True)
    record(tmp_path / "target", target, forward, level=level, tensors=level == "op")
    result = probeboard.compare(tmp_path / "target", tmp_path / "golden")
    assert (result.verdict, result.warnings) == ("noise", []), result

    double_scale(target.get_submodule(FAULTY))
    record(tmp_path / "faulty", target, forward, level=level)
    [suspect] = probeboard.compare(tmp_path / "faulty", tmp_path / "golden").suspects
    assert suspect.module.removesuffix(".module") == FAULTY
    assert (suspect.kind, suspect.rule) == ("parameter", "quantized")


def test_a_grid_far_coarser_than_the_weights_need_is_named():
    golden = deep_net(count=1)
    target = dynamic(copy.deepcopy(golden))
    weight = golden.head.weight.detach()
    coarse = torch.quantize_per_tensor(weight, weight.abs().max().item() / 3, 0, torch.qint8)
    target.head.set_weight_bias(coarse, golden.head.bias)
    [suspect] = probeboard.compare_models(target, golden, forward, ranking=False).suspects
    assert (suspect.module, suspect.confirmed) == ("head", True)


@pytest.mark.parametrize("recipe", ["int8 activations", "dynamic"])
def test_the_ranking_is_that_of_quantizing_one_layer_at_a_time(recipe):
    golden = deep_net(count=2).eval()
    target = RECIPES[recipe](copy.deepcopy(golden))
    result = probeboard.compare_models(target, golden, forward)
    assert result.verdict == "noise"

    expected, truth = forward(golden), {}
    for path, layer in golden.named_modules():
        if isinstance(layer, nn.Linear):
            alone = copy.deepcopy(golden)
            alone.set_submodule(path, target.get_submodule(path))
            truth[path] = ((forward(alone) - expected).norm() / expected.norm()).item()
    assert [one.module for one in result.ranking] == sorted(truth, key=truth.get, reverse=True)
    assert {one.module: one.error for one in result.ranking} == pytest.approx(truth, rel=1e-3)
    assert result.ranking[0].module in str(result)
