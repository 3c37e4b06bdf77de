"""The collector on a real GPU. Without one, `test_device.py` checks the same on a stand-in."""

import time
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import LlamaConfig, LlamaForCausalLM

import probeboard
from probeboard.collector import Monitor, OpCheck, Probe, doctor, seed_all
from probeboard.trace import MAX, Role
from tests.support.captures import Net, capture_of, trace_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


class Llama:
    def __init__(self, device="cuda", dtype=torch.float32):
        torch.manual_seed(0)
        sizes = {"hidden_size": 256, "intermediate_size": 704, "vocab_size": 1024}
        config = LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=4)
        self.model = LlamaForCausalLM(config).to(device, dtype)
        self.ids = torch.randint(1024, (2, 64)).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=device == "cuda")

    def step(self):
        self.optimizer.zero_grad()
        self.model(self.ids, labels=self.ids).loss.backward()
        self.optimizer.step()

    def train(self, path=None, steps=1, **options):
        with Probe(self.model, path, **options) if path else nullcontext() as probe:
            for _ in range(steps):
                with probe.step() if probe else nullcontext():
                    self.step()
        return [one.detach().cpu() for one in self.model.parameters()]


@pytest.fixture
def nccl(tmp_path):
    dist.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def test_the_doctor_passes_and_skips_nothing():
    report = doctor.diagnose("cuda")
    assert [check for check in report["checks"] if check["status"] != "passed"] == []
    assert not report["warnings"]


@pytest.mark.parametrize("level", ["module", "op", "kernel"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_training_keeps_its_bits(dtype, level, tmp_path):
    seed_all(0, deterministic=True)
    try:
        plain, watched = (Llama(dtype=dtype).train(to, 3, level=level) for to in (None, tmp_path))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, plain, watched))
    assert trace_of(tmp_path, 2).complete


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_against_the_cpu(dtype, tmp_path):
    Llama("cpu").train(tmp_path / "cpu")
    Llama(dtype=dtype).train(tmp_path / "healthy")
    result = probeboard.compare(tmp_path / "healthy", tmp_path / "cpu")
    assert result.verdict == "noise", result
    faulty = Llama(dtype=dtype)
    faulty.model.model.layers[1].mlp.act_fn.forward = torch.nn.functional.relu
    faulty.train(tmp_path / "faulty")
    result = probeboard.compare(tmp_path / "faulty", tmp_path / "cpu")
    assert result.suspects[0].module == "model.layers.1.mlp.act_fn", result


def test_fp32_precision_is_recorded(tmp_path, monkeypatch):
    Llama("cpu").train(tmp_path / "cpu")
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    Llama().train(tmp_path / "tf32")
    assert "matmul" in trace_of(tmp_path / "tf32").tf32
    result = probeboard.compare(tmp_path / "tf32", tmp_path / "cpu")
    assert result.verdict == "noise", result


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_operator_check_passes(dtype, tmp_path):
    llama = Llama(dtype=dtype)
    with OpCheck(tmp_path):
        llama.step()
    result = probeboard.check_operators(tmp_path)
    assert result.verdict == "clean", result


def test_the_monitor(tmp_path):
    llama = Llama(dtype=torch.bfloat16)
    with Monitor(llama.model, llama.optimizer, tmp_path, statistics=True, modules="*"):
        llama.train(steps=3)
    assert not probeboard.check_health(tmp_path).to_dict()["warnings"]


def test_a_graph_of_a_whole_step_is_captured_while_the_writer_runs(tmp_path):
    model, batch = Net(128).cuda(), torch.randn(64, 128, device="cuda")
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with Probe(model, tmp_path) as probe, probe.step():
        with torch.cuda.stream(side):
            model(batch).sum().backward()
            expected = model.head.weight.grad.clone()
            model.zero_grad()
        with torch.cuda.graph(graph):
            model(batch).sum().backward()
            time.sleep(1.5)
        graph.replay()
    assert torch.equal(model.head.weight.grad, expected)
    assert trace_of(tmp_path).complete


def test_a_stalled_step_reaches_the_disk(tmp_path):
    with Probe(None, tmp_path, level="module") as probe, probe.step():
        probe.save("x", torch.full((100, 100), torch.inf, device="cuda"))
        time.sleep(2.5)
        assert trace_of(tmp_path).slots.statistics[:, MAX].tolist() == [np.inf]


def test_nccls_results_are_read_once_they_have_arrived(nccl, tmp_path):
    def exchange():
        torch.cuda._sleep(10**8)  # so that the host is far ahead
        dist.all_reduce(sent.add_(1))
        dist.all_gather_into_tensor(buffer, sent, async_op=True).wait()
        pair = [dist.P2POp(dist.isend, sent.add_(1), 0), dist.P2POp(dist.irecv, buffer, 0)]
        for work in dist.batch_isend_irecv(pair):
            work.wait()

    sent, buffer = torch.zeros(2, 1 << 20, device="cuda")
    trace = capture_of(tmp_path / "run", exchange, level="module")
    assert trace.slots.statistics[trace.slots.role == Role.OUTPUT, MAX].tolist() == [1, 1, 2]
    assert not trace.warnings


def test_ddp_over_nccl(nccl, tmp_path):
    llama = Llama()
    llama.model = DistributedDataParallel(llama.model)
    llama.train(tmp_path / "ddp")
    Llama().train(tmp_path / "alone")
    assert trace_of(tmp_path / "ddp").calls.communication
    result = probeboard.compare(tmp_path / "ddp", tmp_path / "alone")
    assert result.verdict in ("identical", "noise"), result
