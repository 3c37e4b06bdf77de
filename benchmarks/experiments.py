"""What isolation sees, how well quantized layers are ranked, and what `compare_models` costs.

It downloads five small pretrained models.
"""

import copy
import logging
import random
import sys
import time
from bisect import bisect_left
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

import probeboard
from benchmarks.harness import print_table
from probeboard.collector import Probe

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINI = "sentence-transformers/all-MiniLM-L6-v2"
MODELS = {
    SMOL: transformers.AutoModelForCausalLM,
    "distilbert/distilgpt2": transformers.AutoModelForCausalLM,
    "distilbert/distilbert-base-uncased": transformers.AutoModelForMaskedLM,
    "google/flan-t5-small": transformers.AutoModelForSeq2SeqLM,
    MINI: transformers.AutoModel,
}
TEXT = (
    "The ferry left the harbour an hour late, and by the time it reached the island the shops had "
    "closed. We walked up the hill to the inn, where a fire was lit and the soup was still warm. "
)
PLAIN_SIZES = (0.01, 0.015, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12, 0.16, 0.24, 0.32)
ISOLATED_SIZES = (0.0075, 0.01, 0.015)
PLAIN_LEAVES, ISOLATED_LEAVES, AT_ONCE = 3, 24, 8


def load(name, dtype=torch.float32, **options):
    return MODELS[name].from_pretrained(name, dtype=dtype, **options).eval()


def tokens(name, count):
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT * 20, return_tensors="pt")
    return ids.input_ids[:, :count]


def add_noise(module, size):
    def hook(module, inputs, output):
        noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
        return (output + noise * (size * output.float().norm() / noise.norm())).to(output.dtype)

    return module.register_forward_hook(hook)


def leaves_of(model, run):
    """Those that are called, and give one tensor of floats."""
    found, paths = {}, {module: path for path, module in model.named_modules()}

    def note(module, inputs, output):
        if torch.is_tensor(output) and output.is_floating_point() and output.numel() > 1:
            found[paths[module]] = None

    hooks = [one.register_forward_hook(note) for one in paths if not [*one.children()]]
    run(model)
    for hook in hooks:
        hook.remove()
    return list(found)


def sensitivity(name, folder):
    golden, target, ids = load(name), load(name, torch.bfloat16), tokens(name, 24)
    extra = {"decoder_input_ids": ids} if golden.config.is_encoder_decoder else {}

    def run(model):
        with torch.no_grad():
            model(ids, **extra)

    def judged(faults, size, **options):
        hooks = [add_noise(target.get_submodule(path), size) for path in faults]
        with TemporaryDirectory(dir=folder) as path:
            with Probe(target, path, **options) as probe, probe.step():
                run(target)
            for hook in hooks:
                hook.remove()
            return probeboard.compare(path, folder / "golden", keep_rows=False)

    def is_named_plainly(leaf, size):
        return [one.module for one in judged([leaf], size).suspects[:1]] == [leaf]

    with Probe(golden, folder / "golden", tensors=True) as probe, probe.step():
        run(golden)
    isolating = {"reference": folder / "golden", "isolate": True}
    leaves = random.Random(0).sample(leaves_of(golden, run), ISOLATED_LEAVES)
    places = [
        bisect_left(PLAIN_SIZES, True, key=lambda size, leaf=leaf: is_named_plainly(leaf, size))
        for leaf in leaves[:PLAIN_LEAVES]
    ]
    plain = [f"{PLAIN_SIZES[at]:.1%}" if at < len(PLAIN_SIZES) else "none" for at in sorted(places)]
    shares, wrongly = [], 0
    for size in ISOLATED_SIZES:
        groups = [leaves[at : at + AT_ONCE] for at in range(0, len(leaves), AT_ONCE)]
        named = [{one.module for one in judged(g, size, **isolating).suspects} for g in groups]
        shares.append(sum(len(one & {*group}) for one, group in zip(named, groups, strict=True)))
        wrongly += sum(len(one - {*group}) for one, group in zip(named, groups, strict=True))
    healthy = judged([], 0, **isolating).verdict
    return name.partition("/")[2], ", ".join(plain), *shares, wrongly, healthy


@torch.no_grad()
def ranking(name, **options):
    golden, ids = load(name, **options), tokens(name, 48)
    target = copy.deepcopy(golden)
    quantize_(
        target,
        Int8DynamicActivationInt8WeightConfig(),
        lambda module, path: isinstance(module, torch.nn.Linear) and ".layer" in path,
    )
    result = probeboard.compare_models(target, golden, lambda model: model(ids))
    expected, truth = golden(ids)[0], {}
    for path, layer in list(golden.named_modules()):
        if isinstance(layer, torch.nn.Linear) and ".layer" in path:
            golden.set_submodule(path, target.get_submodule(path))
            truth[path] = (golden(ids)[0] - expected).norm().item()
            golden.set_submodule(path, layer)
    worst = sorted(truth, key=truth.get)[-3:]
    shared = len({one.module for one in result.ranking[:3]} & {*worst})
    return name.partition("/")[2], len(truth), result.verdict, f"{shared} of 3"


def cost(count):
    """In float32, since a CPU's slow bfloat16 would flatter the ratio."""
    golden, target, ids = load(SMOL), load(SMOL), tokens(SMOL, count)
    target.model.layers[17].mlp.down_proj.weight.data.mul_(1.1)

    def run(model):
        model(ids, labels=ids).loss.backward()

    def seconds(action):
        started = time.process_time()
        action()
        return time.process_time() - started

    step = seconds(lambda: (run(golden), run(target))) / 2
    golden.zero_grad(), target.zero_grad()
    whole = seconds(lambda: probeboard.compare_models(target, golden, run))
    return count, f"{step:.1f} s", f"{whole:.1f} s", f"{whole / step:.1f}"


def main(parts=("sensitivity", "ranking", "cost")):
    logging.getLogger("probeboard").setLevel(logging.ERROR)
    if "sensitivity" in parts:
        named = [f"Of {ISOLATED_LEAVES} at {size:.2%}" for size in ISOLATED_SIZES]
        headings = "Model", "Smallest named plainly", *named, "Wrongly named", "Healthy"
        rows = []
        for name in MODELS:
            with TemporaryDirectory() as folder:
                rows.append(sensitivity(name, Path(folder)))
        print_table(headings, rows)
    if "ranking" in parts:
        rows = [ranking(SMOL, num_hidden_layers=4), ranking(MINI)]
        print_table(("Model", "Quantized layers", "Verdict", "Of the worst three"), rows)
    if "cost" in parts:
        print_table(("Tokens", "A plain step", "compare_models", "Steps"), map(cost, (128, 512)))


if __name__ == "__main__":
    main(*[sys.argv[1:]] * bool(sys.argv[1:]))
