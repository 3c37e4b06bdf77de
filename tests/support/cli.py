"""The command line, run in this process."""

import json

import pytest
from click.testing import CliRunner

from probeboard.cli import main


def run(*arguments):
    outcome = CliRunner().invoke(main, [str(argument) for argument in arguments])
    assert "Traceback" not in outcome.stderr, outcome.stderr
    return outcome


def result_of(*arguments):
    """The command's result, which must be strict JSON and agree with the exit status."""
    outcome = run(*arguments, "--json")
    assert outcome.exit_code != 2, outcome.stderr
    result = json.loads(outcome.stdout, parse_constant=pytest.fail)
    expected = 3 if result["verdict"] == "inconclusive" else int(bool(result["suspects"]))
    assert outcome.exit_code == expected
    return result


def error_of(*arguments):
    outcome = run(*arguments)
    assert outcome.exit_code == 2, outcome.output
    return outcome.stderr
