"""Captures the runs that `probeboard demo` shows, into backend/probeboard/cli/samples/.

With the names of some archives as arguments, it captures only those.
"""

import copy
import hashlib
import os
import re
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from probeboard.collector import Monitor, OpCheck, Probe, seed_all
from probeboard.core import capture
from probeboard.core.opcheck.records import CHECKS_FILE

SAMPLES = Path(__file__).parents[1] / "backend/probeboard/cli/samples"
VOCABULARY, WIDTH, HEADS, RANKS = 48, 32, 4, 4


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.output = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.output(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.attention = nn.RMSNorm(WIDTH, 1e-5), Attention()
        self.mlp_norm = nn.RMSNorm(WIDTH, 1e-5)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 2 * WIDTH, bias=False),
            nn.GELU(),
            nn.Linear(2 * WIDTH, WIDTH, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        return x + self.mlp(self.mlp_norm(x))


class Decoder(nn.Module):
    def __init__(self, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.Sequential(*(Layer() for _ in range(layers)))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor, weights: Tensor) -> Tensor:
        logits = self.head(self.layers(self.embedding(tokens[:, :-1]))).float()
        losses = F.cross_entropy(logits.transpose(1, 2), tokens[:, 1:], reduction="none")
        return (losses * weights).sum() / weights.sum()


class CachedAttention(Attention):
    """Takes one sequence in pieces. With `window`, a decoded token sees only that many keys."""

    cache, window = None, None

    def forward(self, x: Tensor) -> Tensor:
        query, *new = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        is_prefill = x.shape[1] > 1
        self.cache = (
            torch.stack(new) if is_prefill else torch.cat([self.cache, torch.stack(new)], 3)
        )
        key, value = self.cache if is_prefill else self.cache[:, :, :, -(self.window or 0) :]
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=is_prefill)
        return self.output(mixed.transpose(1, 2).flatten(2))


class Policy(Decoder):
    def __init__(self, layers: int) -> None:
        super().__init__(layers)
        for layer in self.layers:
            layer.attention = CachedAttention()

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.head(self.layers(self.embedding(tokens)))


@torch.no_grad()
def rollout(folder: Path) -> None:
    """The engine's layer 2 drops old keys from its cache, which matters from position 16 on."""
    seed_all(0)
    trainer, tokens = Policy(layers=4), torch.randint(VOCABULARY, (1, 12))
    engine = copy.deepcopy(trainer).to(torch.bfloat16)
    engine.layers[2].attention.window = 16
    with Probe(engine, folder / "target", level="module") as probe, probe.step():
        for fed in (0, *range(12, 31)):
            logits = engine(tokens[:, fed:], torch.arange(fed, tokens.shape[1]))[:, -1]
            tokens = torch.cat([tokens, logits.float().softmax(-1).multinomial(1)], 1)
    with Probe(trainer, folder / "golden", level="module") as probe, probe.step():
        trainer(tokens, torch.arange(tokens.shape[1]))


def train(model: nn.Module, probe: Probe, padded_step: int | None = None) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with probe:
        for step in range(2):
            tokens = torch.randint(VOCABULARY, (2, 13))
            weights = torch.full((2, 12), float(step != padded_step))
            with probe.step():
                model(tokens, weights).backward()
                optimizer.step()
                optimizer.zero_grad()


def port(folder: Path, dtype: torch.dtype, transposed: bool = False) -> None:
    seed_all(0)
    model = Decoder(layers=3).to(dtype)
    if transposed:  # a square weight loads without complaint either way
        weight = model.get_parameter("layers.1.attention.output.weight")
        weight.data = weight.data.T.contiguous()
    train(model, Probe(model, folder, tensors="layers.1.attention.output"))


def replica(rank: int, folder: Path) -> None:
    """In step 1, rank 2's batch is all padding, so its loss is 0 / 0."""
    dist.init_process_group("gloo", f"file://{folder}.store", rank=rank, world_size=RANKS)
    for name, padded_step in (("golden", None), ("target", 1 if rank == 2 else None)):
        seed_all(0)
        model = nn.parallel.DistributedDataParallel(Decoder(layers=1))
        seed_all(rank)
        train(model, Probe(model, folder / name), padded_step)
    dist.destroy_process_group()


def batch() -> tuple[Tensor, Tensor]:
    return torch.randint(VOCABULARY, (2, 13)), torch.ones(2, 12)


def ports(folder: Path) -> None:
    port(folder / "golden", torch.float32)
    port(folder / "clean", torch.bfloat16)
    port(folder / "target", torch.bfloat16, transposed=True)


def nights(folder: Path) -> None:
    """On night 3 the model moves from fp16 to bf16. On night 5 a norm gets another epsilon."""
    for night in range(7):
        os.environ["PROBEBOARD_COMMIT"] = hashlib.sha1(bytes([night])).hexdigest()
        seed_all(0)
        narrow = torch.bfloat16 if night >= 3 else torch.float16
        model = Decoder(layers=3).to(narrow if night else torch.float32)
        model.layers[1].mlp_norm.eps = 0.5 if night >= 5 else 1e-5
        path, tokens = folder / (f"night{night}" if night else "golden"), batch()
        with Probe(model, path, level="module") as probe, probe.step():
            model(*tokens).backward()


def odd_replica(rank: int, folder: Path) -> None:
    """In step 2, rank 1's embeddings are 50 times too large."""
    dist.init_process_group("gloo", f"file://{folder}.store", rank=rank, world_size=RANKS)
    seed_all(0)
    model = nn.parallel.DistributedDataParallel(Decoder(layers=1))
    optimizer, lookup = torch.optim.SGD(model.parameters(), lr=0.01), model.module.embedding.forward
    model.module.embedding.forward = lambda ids: lookup(ids) * (50 if (rank, step) == (1, 2) else 1)
    seed_all(rank)
    with Probe(model, folder / "target", level="module") as probe:
        for step in range(3):  # noqa: B007  (the embedding reads it)
            with probe.step():
                model(*batch()).backward()
                optimizer.step()
                optimizer.zero_grad()
    dist.destroy_process_group()


def monitored(folder: Path) -> None:
    """The target's learning rate jumps in step 60."""
    for name in ("golden", "target"):
        seed_all(0)
        model, batches = Decoder(layers=2), [batch() for _ in range(8)]
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
        with Monitor(model, optimizer, folder / name) as monitor:
            for step in range(90):
                if name == "target" and step == 60:
                    optimizer.param_groups[0]["lr"] = 0.5
                optimizer.zero_grad()
                (loss := model(*batches[step % len(batches)])).backward()
                optimizer.step()
                monitor.log(loss=loss)


class BiasedGelu(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result * 1.002 if func is torch.ops.aten.gelu.default else result


def operators(folder: Path) -> None:
    seed_all(0)
    model, tokens = Decoder(layers=1), batch()
    with BiasedGelu(), OpCheck(folder / "target"):
        model(*tokens).backward()


def checkpoints(folder: Path) -> None:
    seed_all(0)
    weights = Decoder(layers=2).to(torch.bfloat16).state_dict()
    for name in ("golden", "target"):
        (folder / name).mkdir(parents=True)
        save_file(weights, folder / name / "model.safetensors")
        weights["layers.1.mlp.0.weight"][7, 3:9] = torch.nan


def on_ranks(work):
    return lambda folder: torch.multiprocessing.start_processes(
        work, (folder,), RANKS, start_method="fork"
    )


def shorten_paths(file: Path) -> None:
    """Stacks should not name the machine that made the samples."""
    with file.open("rb") as stream:
        chunks = list(capture.read_chunks(stream))
    for chunk in chunks:
        for stack in chunk.fields.get("stacks", ()):
            for frame in stack if file.name == CHECKS_FILE else stack[1]:
                frame[0] = re.sub(r".*/(?=python3[.\d]*/|tools/|benchmarks/)", "", frame[0])
    file.write_bytes(capture.MAGIC + b"".join(chunk.encode() for chunk in chunks))


def pack(folder: Path) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    for file in (*folder.rglob(capture.CALLS_FILE), *folder.rglob(CHECKS_FILE)):
        shorten_paths(file)
    with tarfile.open(SAMPLES / f"{folder.name}.tar.xz", "w:xz") as archive:
        for run in sorted(folder.iterdir()):
            archive.add(run, run.name, filter=anonymous)


def main() -> None:
    torch.set_num_threads(1)
    makers = {  # ranks are forked, so they come before this process has run a backward pass
        "nan-across-ranks": on_ranks(replica),
        "odd-rank": on_ranks(odd_replica),
        "bf16-port": ports,
        "rollout": rollout,
        "nightly": nights,
        "monitored": monitored,
        "operator-check": operators,
        "checkpoint": checkpoints,
    }
    with TemporaryDirectory() as scratch:
        for name, make in makers.items():
            if name in (sys.argv[1:] or makers):
                os.environ["PROBEBOARD_COMMIT"] = ""
                make(Path(scratch, name))
                pack(Path(scratch, name))


if __name__ == "__main__":
    main()
