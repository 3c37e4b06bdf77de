"""The built wheel, installed away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.corpus import ROOT

SERVE_EVERYTHING = """
import re, sys
from pathlib import Path
from fastapi.testclient import TestClient
from probeboard import migrations, web
from probeboard.api.settings import Settings
from probeboard.cli.samples import load_samples
from probeboard.store import Store
from probeboard.web.app import create_app

settings = Settings()
store = Store(settings.data)
load_samples(store)
client = TestClient(create_app(settings, store), "http://127.0.0.1")
for page in ("/", "/comparisons/1"):
    assets = re.findall(r'"(/static/[^"]+)"', client.get(page).raise_for_status().text)
    assert {".css", ".js"} <= {asset[asset.rindex(".") :].partition("?")[0] for asset in assets}
    for asset in [*assets, "/static/plotly.min.js"]:
        client.get(asset).raise_for_status()
assert "torch" not in sys.modules
assert Path(web.__file__).parents[1].joinpath("collector/summaries/fused.c").exists()
print(web.__file__, migrations.__file__)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python with our wheel and its dependencies, but not the editable install."""
    site = tmp_path_factory.mktemp("site")
    install = ["pip", "install", "-q", "--no-deps", "--no-build-isolation", "--target", site, ROOT]
    subprocess.run([sys.executable, "-m", *install], check=True)
    path = os.pathsep.join([str(site), str(Path(pytest.__file__).parents[1])])
    options = {"cwd": site, "env": {**os.environ, "PYTHONPATH": path}, "text": True}
    return lambda *arguments: subprocess.run(
        [sys.executable, "-S", *arguments], capture_output=True, **options
    )


def test_the_wheel_holds_pages_migrations_and_samples(python):
    outcome = python("-c", SERVE_EVERYTHING)
    assert outcome.returncode == 0, outcome.stderr
    assert str(ROOT) not in outcome.stdout


def test_the_command_runs_from_the_wheel(python, corpus):
    outcome = python("bin/probeboard", "overflow", corpus("pt26-dist-nan") / "target", "--json")
    assert outcome.returncode == 1, outcome.stderr
    assert json.loads(outcome.stdout)["suspects"][0]["rank"] == 1


def test_the_python_api_runs_from_the_wheel_and_has_types(python, corpus):
    script = """
import sys, probeboard
from importlib.resources import files
from probeboard.testing import assert_agree
print(assert_agree(sys.argv[1], sys.argv[1]).verdict, (files(probeboard) / "py.typed").is_file())
"""
    outcome = python("-c", script, corpus("pt26-l0") / "target")
    assert outcome.stdout == "identical True\n", outcome.stderr
