"""Trains on two gloo ranks in several layouts, with the probe and without. Run it with a folder."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import all_reduce
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from probeboard.collector import Probe
from tests.support.captures import Net


def fsdp(model):
    for module in (*model.blocks, model):
        fully_shard(module, mesh=init_device_mesh("cpu", (2,)))
    return model


def tensor_parallel(model):
    plan = {"blocks.*.up": ColwiseParallel(), "blocks.*.down": RowwiseParallel()}
    return parallelize_module(model, init_device_mesh("cpu", (2,)), plan)


def spoilt_ddp(model):
    if dist.get_rank() == 1:
        model.blocks[1].act.forward = lambda x: x.log()
    return DistributedDataParallel(model)


LAYOUTS = {"ddp": DistributedDataParallel, "fsdp": fsdp, "tp": tensor_parallel, "nan": spoilt_ddp}


def train(layout, path, **options):
    torch.manual_seed(0)
    model, batch = layout(Net()), torch.randn(2, 5, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with Probe(model, path, **options) if path else nullcontext() as probe:
        for _ in range(2):
            with probe.step() if probe else nullcontext():
                optimizer.zero_grad()
                loss = model(batch).square().mean()
                loss.backward()
                optimizer.step()
    tensors = [loss, *model.parameters(), *(parameter.grad for parameter in model.parameters())]
    return [getattr(one, "_local_tensor", one).detach().numpy().tobytes() for one in tensors]


def talk(rank):
    x = torch.full((2,), rank + 1.0)
    all_reduce(x.clone())
    dist.all_reduce(x.clone(), dist.ReduceOp.MAX, async_op=True).wait()
    dist.broadcast(x.clone(), 1)
    dist.all_gather([torch.empty(2), torch.empty(2)], x)
    dist.reduce(x.clone(), 0)
    dist.gather(x, [torch.empty(2), torch.empty(2)] if rank == 0 else None, 0)
    dist.scatter(torch.empty(2), [x, x * 5] if rank == 0 else None, 0)
    dist.all_to_all_single(torch.empty(2), x)
    pair = [dist.P2POp(dist.isend, x, 1 - rank), dist.P2POp(dist.irecv, torch.empty(2), 1 - rank)]
    for work in dist.batch_isend_irecv(pair):
        work.wait()


def main(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    unchanged = {}
    for name, layout in LAYOUTS.items():
        plain = train(layout, None)
        unchanged[name] = plain == train(layout, folder / name)
        unchanged[f"{name}-kernel"] = plain == train(
            layout, folder / f"{name}-kernel", level="kernel"
        )
        unchanged[f"{name}-one"] = plain == train(layout, folder / f"{name}-one", ranks=1)
    with Probe(None, folder / "talk") as probe, probe.step():
        talk(rank)
    (folder / f"unchanged{rank}.json").write_text(json.dumps(unchanged))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (Path(sys.argv[1]),), 2, start_method="fork")
