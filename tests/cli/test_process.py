"""What only the command as a process of its own can show."""

import os
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-m", "probeboard.cli"]
HEAVY = {"alembic", "fastapi", "jinja2", "llvmlite", "pydantic", "sqlalchemy", "torch"}
HEAVY |= {"pandas", "polars"}


@pytest.fixture
def dumps(corpus):
    return [corpus("pt26-stats-mix") / side for side in ("target", "golden")]


@pytest.mark.parametrize(
    ("flag", "needed"), [("--csv", set()), ("--html", {"jinja2"})], ids=["csv", "html"]
)
def test_compare_imports_only_what_it_needs(dumps, tmp_path, monkeypatch, flag, needed):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    command = [*COMMAND, "compare", *dumps, flag, tmp_path / "report"]
    outcome = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert imported & HEAVY == needed


def test_a_closed_pipe_is_no_finding(dumps):
    reader, writer = os.pipe()
    os.close(reader)
    outcome = subprocess.run([*COMMAND, "compare", *dumps], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (outcome.returncode, outcome.stderr) == (141, b"")
