"""The manual's examples, run as they are written.

`PROBEBOARD_GUIDE_MODEL` names a pretrained language model to use instead of a tiny random one.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
import safetensors.torch
import tokenizers
import torch
import transformers

from benchmarks.planted.architectures import ARCHITECTURES
from probeboard.collector import Monitor, Probe
from probeboard.collector.launch import command, flags
from tests.support.cli import run
from tests.support.corpus import ROOT
from tests.support.kernels import Broken, scaled
from tests.support.manual import CODE_BLOCK, example
from tests.support.programs import find_program
from tests.support.server import running_server

FAULTY = "model.layers.0.self_attn.o_proj"
GUIDES, TUTORIAL = "docs/guides.md", "docs/tutorial.md"


def training(dtype=torch.float32, is_faulty=False, steps=3):
    """The names that the examples take for granted."""
    if name := os.environ.get("PROBEBOARD_GUIDE_MODEL"):
        model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")
    else:
        model = ARCHITECTURES["llama"](0, num_hidden_layers=1).model
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    if is_faulty:
        weight = model.get_submodule(FAULTY).weight
        weight.data = weight.data.T.contiguous()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def train_on(tokens):
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        return loss

    loader = torch.randint(3, 90, (steps, 2, 12), generator=torch.Generator().manual_seed(0))
    names = {"model": model, "optimizer": optimizer, "train_on": train_on}
    return names | {"loader": loader, "batch": loader[0], "ids": loader[0]}


def commands(page, containing, program=None, **replaced):
    """Run each `probeboard` line of an example, and give the outcomes of all but `run`."""
    lines = example(page, containing, **replaced).replace(" && ", "\n").splitlines()
    outcomes = []
    for line in filter(lambda line: line.startswith("probeboard "), lines):
        _, name, *words = shlex.split(line, comments=True)
        if name == "run":
            record(words, program)
        else:
            outcomes.append(run(name, *words))
    return outcomes


def record(words, program):
    """`probeboard run` in this process, to spare importing torch. `tests/launch` starts real ones.

    `program` takes the parsed line, and gives what `training` does.
    """
    command.add_arguments(parser := argparse.ArgumentParser())
    line = parser.parse_args(words)
    options, names = flags.keywords_from(line, line.monitor), program(line)
    if line.monitor:
        with Monitor(names["model"], names["optimizer"], line.out, **options) as monitor:
            for batch in names["loader"]:
                monitor.log(loss=names["train_on"](batch))
    else:
        with Probe(names["model"], line.out, **options) as probe:
            for batch in names["loader"]:
                with probe.step():
                    names["train_on"](batch)


def faulty_on(*folders):
    """A script whose runs into these folders have the fault."""
    return lambda line: training(is_faulty=Path(line.out).name in folders, steps=1)


def statuses(outcomes):
    return [outcome.exit_code for outcome in outcomes]


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    """The working folder, with a faulty and a healthy bf16 capture, and a float32 one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("guides"))
        for name, names in (
            ("golden", training(steps=1)),
            ("target", training(torch.bfloat16, is_faulty=True, steps=1)),
            ("healthy", training(torch.bfloat16, steps=1)),
        ):
            exec(example("docs/capturing.md", "Probe(", target=name), names)
        for name, alias in (("target", "npu"), ("golden", "gpu"), ("golden", "run1")):
            shutil.copytree(f"dumps/{name}", f"dumps/{alias}")
        yield


def test_the_readme():
    (compared,) = commands("README.md", "probeboard run", faulty_on("target"), **{"dumps/": "a/"})
    assert compared.exit_code == 1
    assert f"1. {FAULTY} " in compared.stdout


@pytest.mark.parametrize("page", ["README.md", TUTORIAL])
def test_the_chinese_pages_have_the_same_examples(page):
    def code(name):
        blocks = CODE_BLOCK.findall((ROOT / name).read_text())
        return [line.partition(" # ")[0] for _, block in blocks for line in block.splitlines()]

    assert code(page.replace(".md", ".zh-CN.md")) == code(page)


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    training()["model"].save_pretrained("model")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "the": 5, "late": 6}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("model")
    smaller = {"HuggingFaceTB/SmolLM2-135M-Instruct": "model", "layers[17]": "layers[0]"}
    monkeypatch.setitem(sys.modules, "port", port := ModuleType("port"))
    exec(example(TUTORIAL, "def load", **smaller), vars(port))

    def program(line):
        model = port.load(line.command[-1])
        return {"model": model, "loader": [model], "train_on": port.step}

    commands(TUTORIAL, "port.py golden", program)
    (compared,) = commands(TUTORIAL, "compare dumps/target")
    assert f"1. {FAULTY} (parameter; high confidence" in compared.stdout
    assert "as if transposed" in compared.stdout
    exec(example(TUTORIAL, "compare_models"), {})
    assert f"1. {FAULTY} (parameter; confirmed" in capsys.readouterr().out
    (fixed,) = commands(TUTORIAL, "port.py fixed", program)
    assert fixed.stdout.startswith("noise")
    assert Path("report.html").exists()


@pytest.mark.parametrize("containing", ["on the old device", "--isolate"])
def test_the_loss_differs(containing):
    (compared,) = commands(GUIDES, containing, faulty_on("target", "isolated"), **{"dumps/": "b/"})
    assert f"1. {FAULTY} " in compared.stdout


def test_the_loss_turned_nan():
    def program(_):
        names, factors = training(steps=2), iter((1, torch.inf))
        layer = names["model"].get_submodule(FAULTY)
        layer.forward = lambda x: torch.nn.functional.linear(x, layer.weight) * next(factors)
        return names

    (health,) = commands(GUIDES, "probeboard health", program)
    (overflow,) = commands(GUIDES, "probeboard overflow", program, **{"1200": "1"})
    assert statuses([health, overflow]) == [1, 1]
    assert "1. model.layers.0" in health.stdout  # it may watch only whole blocks
    assert "step 1" in health.stdout
    assert f"1. {FAULTY} " in overflow.stdout


def test_a_converted_checkpoint_is_off(capsys):
    names = training()
    original, converted = names["model"], training(torch.bfloat16, is_faulty=True)["model"]
    original.save_pretrained("original")
    safetensors.torch.save_model(converted, "converted.safetensors")
    (compared,) = commands(GUIDES, "converted.safetensors")
    assert f"1. {FAULTY} " in compared.stdout
    assert "transposed" in compared.stdout

    converted = training()["model"]
    converted.model.norm.variance_epsilon = 1e-2
    exec(example(GUIDES, "(converted, "), names | {"converted": converted, "original": original})
    assert "1. model.norm (argument; confirmed" in capsys.readouterr().out


def test_rollout_and_training_disagree():
    names, engine = training(), training(torch.bfloat16)["model"]
    engine.generation_config.update(use_cache=True, eos_token_id=None)
    layer = engine.get_submodule(FAULTY)
    layer.register_forward_hook(lambda _, x, y: y * 3 if y.shape[1] == 1 else y)
    torch.manual_seed(0)
    names |= {"engine": engine, "prompt": names["ids"][:1]}
    exec(example(GUIDES, "dumps/rollout"), names)
    result = names["result"]
    assert result.suspects[0].module == FAULTY
    assert "only while decoding" in result.suspects[0].reason
    assert {token.position for token in result.suspects[0].tokens} == {12, 13, 14}
    assert result.log_probs.sequences[0].positions[:3] == [12, 13, 14]


def test_quantization_hurts():
    names = training()
    names["model"].get_submodule(FAULTY).weight.data[:, 0] *= 100  # which coarsens each row's grid
    exec(example(GUIDES, "quantize_"), names)
    assert names["result"].verdict == "noise"
    assert names["result"].ranking[0].module == FAULTY


def test_guarding_it_in_ci():
    names = training()
    names |= {"golden": names["model"], "target": training(is_faulty=True)["model"]}
    exec(example(GUIDES, "assert_agree"), names)
    with pytest.raises(AssertionError, match=FAULTY):
        names["test_the_port"]()
    Path("rules.yaml").write_text(example("docs/verdicts.md", "tolerances:"))
    assert statuses(commands(GUIDES, "--rules", faulty_on())) == [0]


def test_the_python_api():
    exec(example("docs/python.md", "to_dataframe()"), names := {})
    assert FAULTY in set(names["born"]["Module"])


def test_a_baseline_and_rules():
    folders = {"npu-bf16": "dumps/target", "gpu-fp32": "dumps/golden", "gpu-bf16": "dumps/healthy"}
    (compared,) = commands("docs/verdicts.md", "--baseline", **folders)
    assert f"1. {FAULTY} " in compared.stdout
    Path("rules.yaml").write_text(example("docs/verdicts.md", "tolerances:"))
    ruled = run("compare", "dumps/target", "dumps/golden", "--rules", "rules.yaml")
    assert f"1. {FAULTY} " in ruled.stdout
    assert "conv2d" in ruled.stdout  # this model has none, which is told


def test_inspecting(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    keeping = '"dump", tensors=["Functional.linear.3.forward"]'
    exec(example("docs/capturing.md", "Probe(", **{'"dumps/target"': keeping}), training())
    torch.save(torch.eye(3), "logits.pt")
    assert statuses(commands("docs/cli.md", "probeboard inspect")) == [0] * 5
    assert Path("weight.npy").exists()


def test_monitoring():
    for name in ("run1", "run2"):
        exec(example("docs/monitoring.md", "Monitor(", run1=name), training())
    assert statuses(commands("docs/monitoring.md", "probeboard health")) == [0, 0]


def test_checking_operators():
    with Broken("aten.silu", scaled(1.01)):
        exec(example("docs/operator-check.md", "OpCheck("), training())
    judged, reproduced = commands("docs/operator-check.md", "probeboard reproduce")
    assert (judged.exit_code, reproduced.exit_code) == (1, 0)
    assert "silu" in judged.stdout
    on_cpu = {"npu:0": "cpu --include layers.0.mlp", "cuda": "cpu --include layers.0.mlp"}
    assert statuses(commands("docs/operator-check.md", "--against", **on_cpu)) == [0, 0, 0]


def test_a_server(monkeypatch, capsys):
    find_program("curl")
    monkeypatch.setenv("PROBEBOARD_DATA", "data")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("npu", "gpu"):
        shutil.make_archive(name, "gztar", "dumps", name)
    with running_server("data") as server:
        here = dict.fromkeys(("http://127.0.0.1:8000", "http://board:8000"), server.url)
        for line in example("docs/rest-api.md", "curl", **here).splitlines():
            answer = subprocess.run(shlex.split(line), capture_output=True, check=True).stdout
        [listed] = json.loads(answer)["items"]
        comparison = server.settled(f"/comparisons/{listed['id']}")
        assert comparison["result"]["suspects"][0]["module"] == FAULTY
        exec(example("docs/rest-api.md", "Client(", **here), {})
        assert FAULTY in capsys.readouterr().out
        assert statuses(commands("docs/uploading.md", "probeboard upload", **here)) == [0]
        assert statuses(commands(GUIDES, "--wait", build="npu", **here)) == [0]  # nothing is pinned
        assert statuses(commands("docs/deployment.md", "token revoke")) == [0, 0, 0]
        moved = {"/backups/": "", "export 7": "export 1", "URL": server.url, "OTHER": server.url}
        moved["restore monday"] = "restore monday --data restored"
        assert statuses(commands("docs/deployment.md", "probeboard backup", **moved)) == [0] * 4
