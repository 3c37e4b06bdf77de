"""The whole collector on the strict stand-in for an NPU. Any offence against it fails a test."""

import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.testing._internal.two_tensor import TwoTensor

import probeboard
from probeboard.collector import Monitor, OpCheck, Probe
from probeboard.collector.pytorch import streams
from probeboard.collector.recording import step_file
from probeboard.core.errors import InputError
from probeboard.trace import MAX, NORM, Role
from tests.support.captures import Net, capture_of, slot_named, trace_of
from tests.support.npu import hccl, kernels, on_npu
from tests.support.npu.runtime import CARD

# Copies, element-wise arithmetic, and the reductions that every Ascend card lists.
ON_EVERY_CARD = {
    *("copy_", "cat", "stack", "zero_", "fill_", "add", "mul", "mul_", "div", "abs", "where"),
    *("eq", "ne", "gt", "le", "bitwise_and", "isnan", "max", "min", "sum", "linalg_vector_norm"),
}


def train(path, where="npu", dtype=torch.float32, **options):
    """Two steps of a model whose tensors are large and small."""
    torch.manual_seed(0)
    model, batch = Net(64).to(where, dtype), torch.randn(4, 32, 64).to(where, dtype)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with Probe(model, path, **options) as probe:
        for _ in range(2):
            with probe.step():
                model(batch).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
    return path


def saved(path, tensors):
    """The trace of a step that only saves these, which may be made as it goes."""
    with Probe(None, path, level="module") as probe, probe.step():
        for tensor in tensors:
            probe.save("x", tensor)
    return trace_of(path)


def large(seed=0):
    return torch.randn(90, 100, generator=torch.Generator().manual_seed(seed)).to("npu")


def wait_until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def slots_on_disk(path):
    try:
        return len(trace_of(path).slots)
    except InputError:
        return 0


def eager_writer():
    patches = patch.multiple(step_file, _FLUSH_SECONDS=0.002, _POLL_SECONDS=0.002)
    return patches, patch.object(streams, "_IDLE_SECONDS", 0)


@on_npu
def test_the_stand_in_is_strict():
    def on_another_stream():
        with torch.npu.stream(torch.npu.Stream()):
            return large() + 1

    def in_a_graph():
        with torch.npu.graph(torch.npu.NPUGraph()):
            torch.npu.Event().query()

    for offend in (
        lambda: on_another_stream() * 2,
        in_a_graph,
        lambda: large().double(),
        lambda: large().aminmax(),
        lambda: kernels.format_of(TwoTensor(large(), large())),
    ):
        with pytest.raises(RuntimeError):
            offend()
        assert CARD.offences.pop()
    with ThreadPoolExecutor() as threads:
        assert threads.submit(torch.npu.current_stream).exception()
    assert "card 0" in CARD.offences.pop()
    copy = large().to("cpu", non_blocking=True)
    assert copy.isnan().all()
    torch.npu.current_stream().synchronize()
    assert copy.isfinite().all()


@pytest.mark.parametrize("level", ["op", "kernel"])
@on_npu
def test_a_capture_equals_the_hosts(level, tmp_path):
    first, second = eager_writer()
    with first, second:
        train(tmp_path / "npu", level=level)
    assert not CARD.waits["the device"]
    result = probeboard.compare(tmp_path / "npu", train(tmp_path / "cpu", "cpu", level=level))
    assert (result.verdict, result.suspects) == ("noise", [])
    if level == "op":
        ours, theirs = (trace_of(tmp_path / name, 1).slots for name in ("npu", "cpu"))
        assert np.allclose(ours.statistics, theirs.statistics, 1e-4, 1e-6, equal_nan=True)
        assert np.array_equal(ours.counts, theirs.counts)


@on_npu
def test_a_step_costs_few_kernels_and_no_wait_until_it_ends(tmp_path):
    saved(tmp_path / "first", [large()])  # what is done once for a device
    tensors = [large(seed).bfloat16() for seed in range(1, 30)]
    with Probe(None, tmp_path / "second", level="module") as probe, probe.step():
        CARD.reset()
        for tensor in tensors * 4:
            probe.save("x", tensor)
        assert not CARD.waits
    assert CARD.kernels["max"] == len(tensors)
    assert not CARD.kernels["isnan"]
    assert CARD.kernels.total() < 8 * 4 * len(tensors)


@on_npu
def test_a_device_gets_only_what_every_card_can_do(tmp_path):
    odd = torch.tensor([1, float("nan"), -float("inf"), 0]).repeat(2000)
    tensors = [odd.to("npu", dtype) for dtype in (torch.float32, torch.bfloat16, torch.float16)]
    tensors += [large().t().to(dtype) for dtype in (torch.int32, torch.int64, torch.bool)]
    CARD.reset()
    assert saved(tmp_path, tensors).slots.known.all()
    assert {"max", "isnan"} <= set(CARD.kernels) <= ON_EVERY_CARD


@on_npu
def test_no_write_leaves_a_record_stale(tmp_path):
    """None of these writes is seen by torch, and the last few keep all four statistics."""
    tensor, expected = large(), []
    memory = kernels.values_of(tensor)

    def versions():
        for write in (
            lambda: None,
            lambda: memory.mul_(2),
            lambda: memory[-1, -1:].view(torch.int32).add_(1 << 16),
            lambda: memory[:, 1::2].neg_(),
            lambda: memory.copy_(memory.flip(0)),
            lambda: memory[0, :4].copy_(memory[0, :4].roll(2)),
            lambda: memory.view(-1)[:4084].copy_(memory.view(-1)[:4084].roll(2042)),
        ):
            write()
            expected.append(memory.clone())
            yield tensor

    ours, theirs = saved(tmp_path / "npu", versions()), saved(tmp_path / "cpu", expected)
    assert np.allclose(ours.slots.sketches, theirs.slots.sketches, rtol=0, atol=1e-4)
    assert np.linalg.norm(np.diff(theirs.slots.sketches, axis=0), axis=1).min() > 1e-3


@on_npu
def test_a_fingerprint_follows_the_values_and_their_places_but_not_the_dtype(tmp_path):
    narrow = large().bfloat16()
    tensors = [narrow, narrow.float(), narrow.view(-1), narrow.roll(4), narrow.roll(4).float()]
    first, *same, rolled, wide = saved(tmp_path, tensors).slots.fingerprint.tolist()
    assert same == [first, first] and first != rolled == wide


@on_npu
def test_a_card_that_rounds_integer_sums_shares_nothing(tmp_path):
    CARD.faults["sum"] = lambda sums: sums if sums.is_floating_point() else sums * 0
    norms = saved(tmp_path, [large(), large() * 2]).slots.statistics[:, NORM]
    assert norms[1] == pytest.approx(2 * norms[0])


@pytest.mark.parametrize("kernel", ["sum", "linalg_vector_norm", "cat"])
@on_npu
def test_the_host_takes_over_from_a_kernel_that_fails(kernel, tmp_path):
    def fail(_):
        raise RuntimeError("out of memory")

    tensor = large(100)
    CARD.faults[kernel] = fail
    trace = saved(tmp_path, [tensor])
    assert trace.complete
    assert trace.slots.statistics[0, NORM] == pytest.approx(tensor.cpu().norm().item())


@on_npu
def test_snapshots_take_bounded_memory(tmp_path):
    tensor, held = large(), []

    def tensors():
        for _ in range(30):
            yield tensor.add_(1)
            held.append(sum(queue.held_bytes for queue in streams._queues.values()))

    with patch.object(streams, "MAX_HELD_BYTES", 100_000):
        maxima = saved(tmp_path, tensors()).slots.statistics[:, MAX]
    assert 0 < max(held) <= 100_000
    assert np.allclose(np.diff(maxima), 1, atol=1e-5)


@on_npu
def test_ctrl_c_within_a_job_ends_the_step_and_spoils_no_later_one(tmp_path):
    def interrupt(_):
        CARD.faults.clear()
        raise KeyboardInterrupt

    tensors = [large(seed) for seed in range(3)]
    CARD.faults["max"] = interrupt
    with patch.object(streams, "MAX_HELD_BYTES", 100_000), pytest.raises(KeyboardInterrupt):
        saved(tmp_path / "first", tensors)
    assert not streams._queues
    assert not trace_of(tmp_path / "first").complete
    assert saved(tmp_path / "second", tensors).complete


@on_npu
def test_jobs_outlive_the_inference_mode_that_they_began_in(tmp_path):
    def tensors():
        with torch.inference_mode():
            yield large() * 0 + 1
            yield large().half() * 0 + torch.inf

    assert saved(tmp_path, tensors()).slots.statistics[:, MAX].tolist() == [1, np.inf]


@on_npu
def test_side_streams(tmp_path):
    def tensors():
        for seed in range(6):
            with torch.npu.stream(sides[seed % 2]):
                yield large(seed % 3) + 200

    sides = [torch.npu.Stream(), torch.npu.Stream()]
    maxima = saved(tmp_path, tensors()).slots.statistics[:, MAX]
    assert maxima.tolist() == [(large(seed % 3) + 200).max().item() for seed in range(6)]


@on_npu
def test_a_graph_capture_is_left_alone(tmp_path):
    model, batch, graph = Net(100).to("npu"), large(), torch.npu.NPUGraph()
    with torch.no_grad(), torch.npu.graph(graph):
        model(batch)
    plain, (first, second) = graph.kernels, eager_writer()
    with first, second, Probe(model, tmp_path) as probe, probe.step(), torch.no_grad():
        model(batch)
        with torch.npu.graph(graph):
            model(batch)
            time.sleep(0.05)  # for the writer thread
        model(batch)
    assert graph.kernels == plain
    trace = trace_of(tmp_path)
    outputs = [slot_named(trace, f"Module.Net.forward.{call}.output.0") for call in range(3)]
    assert trace.slots.known[outputs, MAX].tolist() == [True, False, True]
    assert any("ACL graph" in warning for warning in trace.warnings)


@on_npu
def test_a_step_within_a_graph_capture_and_the_other_tools_leave_it_alone(tmp_path):
    model, batch, graph = Net(100).to("npu"), large(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        model(batch)
    plain = graph.kernels
    with Probe(model, tmp_path) as probe, torch.npu.graph(graph), probe.step():
        model(batch)
    assert graph.kernels == plain
    with OpCheck(tmp_path), torch.npu.graph(graph):
        model(batch)
    assert graph.kernels == plain


@on_npu
def test_a_stalled_step_reaches_the_disk_once_the_device_has_answered(tmp_path):
    first, second = eager_writer()
    with first, second, Probe(None, tmp_path, level="module") as probe, probe.step():
        CARD.is_hung = True
        probe.save("x", large(200))
        time.sleep(0.05)
        assert not slots_on_disk(tmp_path)
        CARD.is_hung = False
        wait_until(lambda: slots_on_disk(tmp_path))
        assert trace_of(tmp_path).slots.known.all()


@pytest.mark.parametrize("number", [1, 2, 29, 30])
@on_npu
def test_formats_wrappers_and_freed_storage(number, tmp_path):
    whole, freed = large(), large()
    whole.untyped_storage().format = freed.untyped_storage().format = number
    kernels.free(freed)
    trace = saved(tmp_path, [whole, freed, TwoTensor(large(), large())])
    assert trace.slots.known[:, MAX].tolist() == [True, False, False]
    assert trace.slots.form_of(0).layout == ("npu_format_29" if number == 29 else None)
    assert trace.complete


def exchanges(trace):
    slots = trace.slots
    return [
        (one.operation, one.peer, slots.statistics[outputs, MAX].tolist())
        for call, (one,) in trace.calls.communication.items()
        for outputs in [(slots.call == call) & (slots.role == Role.OUTPUT)]
    ]


@pytest.mark.parametrize("way", ["coalesced", "backend"])
@on_npu
def test_a_batched_receive_is_read_once_it_has_arrived(way, tmp_path):
    def exchange():
        if way == "backend":
            works = [backend.batch_isend_irecv(["isend", "irecv"], [sent, buffer], [1, 1])]
        else:
            pair = [dist.P2POp(dist.isend, sent, 1), dist.P2POp(dist.irecv, buffer, 1)]
            works = dist.batch_isend_irecv(pair)
        for work in works:
            work.wait()

    sent, buffer = large(), large()
    with hccl.process_group() as backend:
        trace = capture_of(tmp_path, exchange)
    assert exchanges(trace) == [("send", 1, []), ("recv", 1, [hccl.RECEIVED])]
    assert not trace.warnings


@on_npu
def test_torch_npus_gather_is_recorded(tmp_path):
    def gather():
        backend.gather([buffers], [buffers[0]], dist.distributed_c10d.GatherOptions()).wait()
        backend.allgather([buffers], [buffers[0]]).wait()

    buffers, received = [large(), large()], [hccl.RECEIVED] * 2
    with hccl.process_group() as backend:
        trace = capture_of(tmp_path, gather)
    assert exchanges(trace) == [("gather", 0, received), ("all_gather", None, received)]


@on_npu
def test_a_receive_in_a_batch_that_began_earlier_is_not_read(tmp_path):
    with hccl.process_group() as backend:
        backend.start_batch()
        trace = capture_of(tmp_path, lambda: dist.irecv(large(), 1))
    assert exchanges(trace) == [("recv", 1, [])]
    assert trace.warnings


@on_npu
def test_monitor_and_operator_check(tmp_path):
    model, batch = Net(100).to("npu"), large()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with Monitor(model, optimizer, tmp_path, statistics=True), OpCheck(tmp_path):
        for _ in range(2):
            model(batch).square().mean().backward()
            optimizer.step()
    assert probeboard.check_operators(tmp_path).verdict == "clean"
    assert not probeboard.check_health(tmp_path).to_dict()["warnings"]
