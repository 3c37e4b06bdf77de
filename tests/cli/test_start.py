"""A small comparison is mostly start-up, so it must not import what it does not use."""

import subprocess
import sys

import pytest

HEAVY = {"alembic", "fastapi", "jinja2", "llvmlite", "pandas", "pydantic", "sqlalchemy", "torch"}


@pytest.mark.parametrize(
    ("flag", "needed"), [("--csv", set()), ("--html", {"jinja2", "pandas"})], ids=["csv", "html"]
)
def test_compare_imports_only_what_it_needs(corpus, tmp_path, flag, needed):
    dumps = [corpus("pt26-stats-mix") / side for side in ("target", "golden")]
    command = [sys.executable, "-X", "importtime", "-m", "probeboard.cli", "compare", *dumps]
    outcome = subprocess.run([*command, flag, tmp_path / "report"], capture_output=True, text=True)
    assert outcome.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert imported & HEAVY == needed
