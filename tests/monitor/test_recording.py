"""What the monitor records, against values worked out beside it."""

import csv
import tracemalloc
import zlib

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from probeboard.collector import Monitor, OptionError
from probeboard.core.history import Quantity, sample_of
from probeboard.readers import find_dump
from tests.monitor.runs import Decoder, at, first_suspect, loss_of, train
from tests.support.cli import result_of

EVERYTHING = {
    "modules": "*",
    "statistics": True,
    "histogram": [-0.01, 0, 0.01],
    "checksums": True,
    "signs": True,
}


def history_of(path):
    dump = find_dump(path)
    assert dump.warnings == []
    return dump.logs[0].read()


def value(history, quantity, statistic, name):
    return history.curves(quantity, statistic, [name]).values[-1, 0]


@pytest.mark.parametrize("options", [{}, EVERYTHING])
def test_training_is_bit_identical(tmp_path, options):
    watched, plain = train(tmp_path, steps=6, **options), train(None, steps=6)
    assert all(map(torch.equal, watched.parameters(), plain.parameters()))
    assert not any(one._forward_hooks or one._forward_pre_hooks for one in watched.modules())


def test_values_under_accumulation_and_clipping(tmp_path):
    model, generator = Decoder(), torch.Generator().manual_seed(0)
    optimizer, weight = torch.optim.AdamW(model.parameters(), 1e-2), model.blocks[0].value.weight
    outputs, losses = [], []
    model.head.register_forward_hook(lambda _, __, output: outputs.append(output))
    with Monitor(model, optimizer, tmp_path, **EVERYTHING) as monitor:
        for _ in range(2):
            losses.append(loss_of(model, generator))
            outputs[-1].retain_grad()
            losses[-1].backward()
            monitor.log(loss=losses[-1])
        local, before = weight.grad.clone(), weight.detach().clone()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    history, name, gradient = history_of(tmp_path), "blocks.0.value.weight", weight.grad
    expected = {
        (Quantity.SCALAR, "value", "loss"): sum(losses) / 2,
        (Quantity.SCALAR, "value", "learning_rate"): torch.tensor(1e-2),
        (Quantity.WEIGHT, "norm", name): before.norm(),
        (Quantity.LOCAL_GRADIENT, "norm", name): local.norm(),
        (Quantity.LOCAL_GRADIENT, "max", name): local.max(),
        (Quantity.GRADIENT, "norm", name): gradient.norm(),
        (Quantity.GRADIENT, "min", name): gradient.min(),
        (Quantity.GRADIENT, "(0, 0.01]", name): ((gradient > 0) & (gradient <= 0.01))
        .float()
        .mean(),
        (Quantity.UPDATE, "ratio", name): (weight - before).norm() / before.norm(),
        (Quantity.FIRST_MOMENT, "norm", name): optimizer.state[weight]["exp_avg"].norm(),
        (Quantity.SECOND_MOMENT, "norm", name): optimizer.state[weight]["exp_avg_sq"].norm(),
        (Quantity.ACTIVATION, "norm", "head"): torch.cat(outputs).norm(),
        (Quantity.ACTIVATION, "mean", "head"): torch.cat(outputs).mean(),
        (Quantity.ACTIVATION_GRADIENT, "norm", "head"): torch.cat([o.grad for o in outputs]).norm(),
    }
    for cell, tensor in expected.items():
        assert value(history, *cell) == pytest.approx(tensor.item(), rel=1e-4), cell
    assert value(history, Quantity.GRADIENT, "checksum", name) == zlib.crc32(gradient.numpy())
    ((_, signs),) = history.signs([])
    assert signs[name].bits == np.packbits(gradient.numpy() > 0).tobytes()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_norms_and_samples_are_the_same_from_numpy_and_from_torch(tmp_path, dtype):
    """NumPy takes only float32. The other types go the way that a device's tensors do."""
    values = (torch.arange(31 * 40.0) % 50 - 20).reshape(31, 40)
    model = torch.nn.ParameterDict({"weight": values.to(dtype, copy=True)})
    optimizer = torch.optim.SGD(model.parameters(), 0.25)
    with Monitor(model, optimizer, tmp_path):
        (model["weight"].square() / 2).sum().backward()
        optimizer.step()
    history, sample = history_of(tmp_path), values.flatten()[sample_of(values.numel())].numpy()
    for quantity in (Quantity.WEIGHT, Quantity.LOCAL_GRADIENT, Quantity.GRADIENT):
        assert value(history, quantity, "norm", "weight") == pytest.approx(values.norm().item())
    assert value(history, Quantity.WEIGHT, "fingerprint", "weight") == zlib.crc32(sample.tobytes())
    assert value(history, Quantity.UPDATE, "ratio", "weight") == pytest.approx(0.25)
    assert next(history.signs([]))[1]["weight"].bits == np.packbits(sample > 0).tobytes()


@pytest.mark.parametrize("sees_forward", [True, False])
@pytest.mark.parametrize("logs_first", [True, False])
def test_a_log_belongs_to_its_step_on_either_side_of_the_update(tmp_path, logs_first, sees_forward):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with Monitor(model, optimizer, tmp_path, every=2, first_step=10) as monitor:
        for step in range(10, 15):
            (model if sees_forward else model.forward)(torch.ones(2)).sum().backward()
            actions = [optimizer.step, lambda step=step: monitor.log(loss=step)]
            for action in reversed(actions) if logs_first else actions:
                action()
    history = history_of(tmp_path)
    assert history.steps.tolist() == history.scalar("loss").tolist() == [10, 12, 14]


def test_a_closure_and_a_scale_of_ones_own(tmp_path):
    model = torch.nn.Linear(4, 1, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with Monitor(model, optimizer, tmp_path) as monitor:
        optimizer.step(lambda: model(torch.ones(4)).backward())
        optimizer.zero_grad()
        (model(torch.ones(4)) * 1024).backward()
        monitor.log(loss_scale=1024)
        monitor.log(skipped=True)
    history = history_of(tmp_path)
    assert history.curves(Quantity.GRADIENT).values[0].tolist() == [2]
    assert history.curves(Quantity.LOCAL_GRADIENT).values[:, 0].tolist() == [2, 2]
    assert np.nan_to_num(history.scalar("skipped")).tolist() == [0, 1]


def test_a_step_that_the_script_abandons_is_kept(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    with Monitor(model, torch.optim.SGD(model.parameters(), 0.1), tmp_path) as monitor:
        monitor.log(loss=model(torch.full([2], torch.nan)).sum())
    assert first_suspect("health", tmp_path)["module"] == "0"


def test_a_compiled_model_is_left_alone(tmp_path):
    model = torch.compile(
        torch.nn.Sequential(torch.nn.Linear(2, 2)), backend="eager", fullgraph=True
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with Monitor(model, optimizer, tmp_path):
        for _ in range(3):
            model(torch.ones(2)).sum().backward()
            optimizer.step()
    assert history_of(tmp_path).curves(Quantity.LOCAL_GRADIENT).known.sum() == 6


def test_memory_and_the_number_of_files_stay_flat(tmp_path):
    model = torch.nn.Linear(2, 2)
    optimizer, held = torch.optim.SGD(model.parameters(), 0.0), []
    with Monitor(model, optimizer, tmp_path) as monitor:
        for step in range(600):
            if step == 100:
                tracemalloc.start()
            model(torch.ones(2)).sum().backward()
            optimizer.step()
            monitor.log(loss=1.0)
        monitor._watch._file.flush()
        held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/monitor/*")])
        tracemalloc.stop()
    assert sum(trace.size for trace in held.traces) < 100_000
    assert len([*tmp_path.rglob("*.*")]) == 4


def test_exports(tmp_path):
    train(tmp_path, steps=3, export=["csv", "tensorboard"])
    losses = pytest.approx(history_of(tmp_path).scalar("loss").tolist())
    with (tmp_path / "run" / "rank0.csv").open() as file:
        assert [
            float(row["value"]) for row in csv.DictReader(file) if row["name"] == "loss"
        ] == losses
    events = EventAccumulator(str(tmp_path / "run" / "rank0.tensorboard")).Reload()
    assert [event.value for event in events.Scalars("loss")] == losses
    assert len(events.Scalars("gradient.norm/head.weight")) == 3


def test_an_anomaly_switches_on_a_capture(tmp_path):
    def poison(model):
        model.head.weight.register_hook(lambda gradient: gradient * 1e3)

    watched = train(tmp_path, steps=12, plant=at(7, poison), capture=2)
    plain = train(None, steps=12, plant=at(7, poison))
    assert all(map(torch.equal, watched.parameters(), plain.parameters()))
    capture = find_dump(tmp_path / "capture")
    assert [snapshot.step for snapshot in capture.snapshots] == [8, 9]
    trace = capture.snapshots[1].read()
    assert (trace.warnings, "blocks.1.up" in trace.calls.module) == ([], True)
    assert not any("norm" in name.lower() and "foreach" in name for name in trace.calls.name)
    assert result_of("health", tmp_path)["suspects"][0]["step"] == 7


@pytest.mark.parametrize(
    "options",
    [{"every": 0}, {"histogram": [1, 0]}, {"export": "xml"}, {"capture": -1}, {"config": 3}],
)
def test_a_wrong_option_is_named(tmp_path, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        train(tmp_path, **options)


def test_a_folder_that_cannot_be_written_does_not_stop_training(tmp_path, caplog):
    (tmp_path / "file").touch()
    train(tmp_path / "file" / "below", steps=2)
    assert "cannot be written" in caplog.text


def test_a_model_that_is_entered_by_another_method_has_its_activations(tmp_path):
    class Trained(torch.nn.Module):  # as Lightning's
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList([torch.nn.Linear(3, 3), torch.nn.Linear(3, 1)])

        def training_step(self, batch):
            return self.layers[1](self.layers[0](batch)).sum()

    model = Trained()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with Monitor(model, optimizer, tmp_path):
        for _ in range(2):
            model.training_step(torch.ones(2, 3)).backward()
            optimizer.step()
    history = find_dump(tmp_path).logs[0].read()
    assert history.curves(Quantity.ACTIVATION, names=["layers.0", "layers.1"]).known.all()
