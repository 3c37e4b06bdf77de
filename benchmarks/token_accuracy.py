"""How often runs that lay the same tokens out differently are judged rightly."""

import copy
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
import transformers

import probeboard
from benchmarks.harness import print_table
from benchmarks.planted import layouts
from benchmarks.planted.models import TEXT, generator, shrunk
from benchmarks.planted.networks import VOCABULARY
from probeboard.collector import Probe

_LENGTHS = 19, 12, 15
_SMALL = "llama gpt2 qwen3 gemma3_text gpt_neox opt phi3 olmo2"
_PRETRAINED = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"


def _small(family: str) -> tuple[Any, layouts.Documents]:
    ids = torch.randint(3, VOCABULARY, (sum(_LENGTHS),), generator=generator(family))
    return shrunk(family, "CausalLM", 0).model, ids.split(_LENGTHS)


def _pretrained(name: str) -> tuple[Any, layouts.Documents]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids[0]
    return model, ids[: sum(_LENGTHS)].split(_LENGTHS)


MODELS: dict[str, Callable[[], tuple[Any, layouts.Documents]]] = {
    **{family: partial(_small, family) for family in _SMALL.split()},
    **{name: partial(_pretrained, name) for name in _PRETRAINED},
}


def _record(path: Path, model: Any, layout: layouts.Layout, documents: Any, trains: bool) -> Path:
    with Probe(model, path) as probe, probe.step(), torch.set_grad_enabled(trains):
        layout(model, documents)
    model.zero_grad()
    return path


def _narrowed(model: Any, dtype: torch.dtype) -> Any:
    """As `from_pretrained` does, it leaves the buffers wide."""
    model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    return model


def _cases(name: str, home: Path) -> Iterator[tuple[torch.dtype, str, str | None, Any]]:
    """Each with its dtype, its label, the module at fault if there is one, and its result."""
    model, documents = MODELS[name]()
    linear = [
        path for path, one in model.named_modules() if type(one).__name__ in ("Linear", "Conv1D")
    ]
    goldens = {
        trains: _record(home / f"golden {trains}", model, layouts.right_padded, documents, trains)
        for trains in (False, True)
    }
    healthy = [*product(layouts.INFERENCE, [False]), *product(layouts.TRAINING, [True])]
    for dtype in (torch.float32, torch.bfloat16):
        narrowed = _narrowed(model, dtype)
        for layout, trains in healthy:
            label = f"{layout.__name__}, {'training' if trains else 'inference'}"
            target = _record(home / f"{dtype} {label}", narrowed, layout, documents, trains)
            yield dtype, label, None, probeboard.compare(target, goldens[trains])
        for (label, fault), layout in zip(layouts.FAULTS.items(), _FAULTY_LAYOUTS, strict=True):
            path = linear[torch.randint(len(linear) - 1, (), generator=generator(name, label))]
            fault.plant(broken := _narrowed(model, dtype), path)
            target = _record(home / f"{dtype} {label}", broken, layout, documents, False)
            yield dtype, label, path, probeboard.compare(target, goldens[False])


_FAULTY_LAYOUTS = (
    layouts.left_padded,
    layouts.decoded,
    layouts.chunked_prefill,
    layouts.right_padded,
)


def main(*names: str) -> None:
    healthy, broken, mistakes = defaultdict(list), defaultdict(list), []
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as home:
            for dtype, label, path, result in _cases(name, Path(home)):
                first = result.suspects[0].module if result.suspects else None
                is_right = first == path if path else result.verdict in ("noise", "identical")
                (broken if path else healthy)[dtype].append((is_right, result.verdict))
                if not is_right:
                    told = result.suspects[0].reason if result.suspects else ""
                    mistakes.append((name, dtype, label, result.verdict, path, first, told))
    rows = [
        (
            dtype,
            _count([verdict == "diverged" for _, verdict in healthy[dtype]]),
            _count([verdict == "inconclusive" for _, verdict in healthy[dtype]]),
            _count([verdict in ("noise", "identical") for _, verdict in broken[dtype]]),
            _count([is_right for is_right, _ in broken[dtype]]),
        )
        for dtype in healthy
    ]
    headings = "Healthy runs that raise an alarm", "Healthy but inconclusive"
    print_table(["Target", *headings, "Broken runs that pass", "Right module first"], rows)
    print()
    print_table(["Model", "Target", "Wrong on", "Verdict", "At fault", "Named", "Reason"], mistakes)


def _count(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)}"
