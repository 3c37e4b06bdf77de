"""The guides' examples, run as they are written.

`PROBEBOARD_GUIDE_MODEL` names a pretrained language model to use instead of a tiny random one.
"""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import transformers

from benchmarks.planted.architectures import ARCHITECTURES
from tests.support.cli import run
from tests.support.kernels import Broken, scaled
from tests.support.manual import example
from tests.support.programs import find_program
from tests.support.server import running_server

FAULTY = "model.layers.1.self_attn.o_proj"


def training(dtype=torch.float32, is_faulty=False, steps=3):
    """The names that the examples take for granted."""
    if name := os.environ.get("PROBEBOARD_GUIDE_MODEL"):
        model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")
    else:
        model = ARCHITECTURES["llama"](0).model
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
    return names | {"loader": loader, "batch": loader[0]}


def commands(page, containing, **replaced):
    """Run each `probeboard` line of an example."""
    lines = example(page, containing, **replaced).replace(" && ", "\n").splitlines()
    words = [shlex.split(line, comments=True) for line in lines if line.startswith("probeboard ")]
    return [run(*one[1:]) for one in words]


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


@pytest.mark.parametrize("page", ["README.md", "README.zh-CN.md"])
def test_the_readme(page, capsys):
    assert statuses(commands(page, "probeboard run", **{"dumps/": "", "python": "true"})) == [0, 0]
    exec(example(page, "probeboard.compare("), {})
    assert f"diverged ['{FAULTY}'" in capsys.readouterr().out
    compared, scanned = commands(page, "probeboard compare", **{"probeboard serve": ""})
    assert (compared.exit_code, scanned.exit_code) == (1, 0)
    assert f"1. {FAULTY} " in compared.stdout


def test_the_python_api():
    exec(example("docs/python.md", "to_dataframe()"), names := {})
    assert FAULTY in set(names["born"]["Module"])
    exec(example("docs/python.md", "def test_", target="healthy"), names)
    names["test_the_port"]()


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
        assert statuses(commands("docs/deployment.md", "token revoke")) == [0, 0, 0]
        moved = {"/backups/": "", "export 7": "export 1", "URL": server.url, "OTHER": server.url}
        moved["restore monday"] = "restore monday --data restored"
        assert statuses(commands("docs/deployment.md", "probeboard backup", **moved)) == [0] * 4
