"""A reference from another tool or another framework."""

import json

import mindspore as ms
import numpy as np
import pytest
import torch

import probeboard
from tests.support.experiments import BATCH, add_noise, deep_net, record, step_of


class Block(ms.nn.Cell):
    def __init__(self, block):
        super().__init__()
        self.ln = ms.nn.LayerNorm((32,), epsilon=1e-5)
        self.fc1, self.fc2 = ported(block.up), ported(block.down)
        self.gelu = ms.nn.GELU(approximate=False)

    def construct(self, x):
        return x + self.fc2(self.gelu(self.fc1(self.ln(x)))) * 0.5


def ported(linear):
    weight, bias = (ms.Tensor(one.detach().numpy().copy()) for one in linear.parameters())
    return ms.nn.Dense(linear.in_features, linear.out_features, weight, bias)


class Port(ms.nn.Cell):
    def __init__(self, model):
        super().__init__()
        self.layers = ms.nn.CellList([Block(block) for block in model.blocks])
        self.output = ported(model.head)

    def construct(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.output(x)


def step(model):
    if isinstance(model, torch.nn.Module):
        return step_of(model)

    def loss_of(x):
        return model(x).square().mean()

    return ms.value_and_grad(loss_of, None, model.trainable_params())(ms.Tensor(BATCH.numpy()))


def test_pytorchs_values_feed_a_mindspore_port(tmp_path):
    golden = deep_net(count=3)
    port = Port(golden)
    loss = record(tmp_path / "golden", golden, step, tensors=True)
    options = {"reference": tmp_path / "golden"}
    record(tmp_path / "healthy", port, step, isolate=True, **options)
    result = probeboard.compare(tmp_path / "healthy", tmp_path / "golden")
    assert (result.verdict, result.warnings) == ("noise", []), result

    port.layers[1].fc2.register_forward_hook(lambda cell, inputs, output: output * 1.5)
    mended, gradients = record(tmp_path / "mended", port, step, replace="1.fc2", **options)
    assert float(mended) == pytest.approx(loss, rel=1e-5)
    expected = golden.blocks[0].up.weight.grad.numpy()
    np.testing.assert_allclose(gradients[2].asnumpy(), expected, atol=1e-5)

    port.layers[2].fc1.register_forward_hook(lambda cell, inputs, output: output * 1.001)
    _, gradients = record(tmp_path / "run", port, step, isolate=True, **options)
    result = probeboard.compare(tmp_path / "run", tmp_path / "golden")
    assert {one.module for one in result.suspects} == {"layers.1.fc2", "layers.2.fc1"}
    np.testing.assert_allclose(gradients[2].asnumpy(), expected, atol=1e-5)

    first = probeboard.compare_models(port, golden, step).suspects[0]
    assert (first.module, first.confirmed) == ("layers.1.fc2", True)


def msprobe_dump(folder, model):
    """What msprobe's task tensor writes at level L0, for a forward pass."""
    files = folder / "step0" / "rank0" / "dump_tensor_data"
    files.mkdir(parents=True)
    records = {}

    def saved(name, tensor):
        torch.save(tensor := tensor.detach(), files / f"{name}.pt")
        statistics = [tensor.max(), tensor.min(), tensor.mean(), tensor.norm()]
        return {
            "type": "torch.Tensor",
            "dtype": str(tensor.dtype),
            "shape": list(tensor.shape),
            **dict(zip(("Max", "Min", "Mean", "Norm"), map(float, statistics), strict=True)),
            "data_name": f"{name}.pt",
        }

    def hook(module, inputs, output):
        name = f"Module.{paths[module]}.{type(module).__name__}.forward.0"
        weights = module.named_parameters(recurse=False)
        records[name] = {
            "input_args": [saved(f"{name}.input.0", inputs[0])],
            "input_kwargs": {},
            "output": [saved(f"{name}.output.0", output)],
            "parameters": {key: saved(f"{name}.parameters.{key}", one) for key, one in weights},
        }

    paths = {module: path for path, module in model.named_modules() if path}
    for module in paths:
        module.register_forward_hook(hook)
    model(BATCH)
    dump = {"task": "tensor", "level": "L0", "framework": "pytorch", "data": records}
    (files.parent / "dump.json").write_text(json.dumps(dump))


def test_an_msprobe_dump_is_a_reference(tmp_path):
    msprobe_dump(tmp_path / "golden", golden := deep_net(count=2))
    target = deep_net(count=2)
    add_noise(target.blocks[0].up, 0.5)
    add_noise(target.blocks[1].act, 1e-3)
    options = {"reference": tmp_path / "golden", "isolate": True}
    output = record(tmp_path / "run", target, lambda model: model(BATCH), **options)
    assert torch.equal(output, golden.head(golden.blocks[1](golden.blocks[0](BATCH))))
    result = probeboard.compare(tmp_path / "run", tmp_path / "golden")
    assert {one.module for one in result.suspects} == {"blocks.0.up", "blocks.1.act"}
    assert {one.evidence for one in result.suspects} == {"tensor"}
