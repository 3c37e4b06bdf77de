"""Captures the runs that `probeboard demo` shows, into backend/probeboard/cli/samples/."""

import re
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from probeboard.collector import Probe, seed_all
from probeboard.core import capture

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


def shorten_paths(file: Path) -> None:
    """Stacks should not name the machine that made the samples."""
    with file.open("rb") as stream:
        chunks = list(capture.read_chunks(stream))
    for chunk in chunks:
        for _, frames in chunk.fields.get("stacks", ()):
            for frame in frames:
                frame[0] = re.sub(r".*/(?=python3[.\d]*/|tools/)", "", frame[0])
    file.write_bytes(capture.MAGIC + b"".join(chunk.encode() for chunk in chunks))


def pack(folder: Path) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    for file in folder.rglob(capture.CALLS_FILE):
        shorten_paths(file)
    with tarfile.open(SAMPLES / f"{folder.name}.tar.xz", "w:xz") as archive:
        for run in sorted(folder.iterdir()):
            archive.add(run, run.name, filter=anonymous)


def main() -> None:
    torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        ranks, ports = Path(scratch, "nan-across-ranks"), Path(scratch, "bf16-port")
        torch.multiprocessing.start_processes(replica, (ranks,), RANKS, start_method="fork")
        port(ports / "golden", torch.float32)
        port(ports / "clean", torch.bfloat16)
        port(ports / "target", torch.bfloat16, transposed=True)
        pack(ranks)
        pack(ports)


if __name__ == "__main__":
    main()
