"""Schemathesis, over every route of a server on loopback that holds runs and analyses."""

import os
import subprocess
import sys

from tests.support.faults import write_steps
from tests.support.server import running_server

EXAMPLES = os.environ.get("PROBEBOARD_SCHEMATHESIS_EXAMPLES", "3")
CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"
# Small ids, so that requests reach what is there. Nothing is deleted until the rest is done.
CONFIG = """
[dictionaries.ids]
values = [1, 2]
[parameters]
"path.id" = { dictionary = "ids", probability = 0.8 }
"""


def test_no_request_breaks_the_server_or_its_document(tmp_path, corpus):
    database = os.environ.get("PROBEBOARD_SCHEMATHESIS_DATABASE")
    with running_server(tmp_path / "data", "--workers", 1, database=database) as server:
        runs = [server.client.upload(corpus("ms26-tensor") / side) for side in ("target", "golden")]
        server.client.compare(*runs)
        server.client.overflow(server.client.upload(write_steps(tmp_path / "steps")))
        (tmp_path / "schemathesis.toml").write_text(CONFIG)
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += ["--checks", CHECKS, "--phases", "fuzzing", "--max-examples", EXAMPLES]
        command += ["--generation-deterministic", "--suppress-health-check", "all"]
        for methods in ("--exclude-method", "--include-method"):
            outcome = subprocess.run(
                [*command, methods, "DELETE"], cwd=tmp_path, capture_output=True, text=True
            )
            assert outcome.returncode == 0, outcome.stdout + outcome.stderr
