"""What `upload --wait` prints of a judged run, and the status that it exits with."""

from __future__ import annotations

from collections.abc import Iterator

from probeboard.client.client import Json

_STATUSES = {"identical": 0, "noise": 0, "clean": 0, "inconclusive": 3}
_CHECKS = {
    "overflow": "NaN and Inf",
    "ranks": "rank check",
    "health": "health",
    "opcheck": "operator check",
}


def exit_status(run: Json) -> int:
    """A run in which nothing could be checked has not passed."""
    verdict = run["answers"][0]["result"]["verdict"] if run["answers"] else "inconclusive"
    return _STATUSES.get(verdict, 1)


def describe_answers(run: Json, server: str) -> Iterator[str]:
    for answer in run["answers"]:
        result, golden = answer["result"], answer["golden_name"]
        title = (
            _CHECKS.get(answer["kind"], answer["kind"]) if golden is None else f"against {golden}"
        )
        yield f"{result['verdict']}: {title}  {server.rstrip('/')}{answer['path']}"
        for suspect in result["suspects"]:
            name = suspect["heading"] or suspect["module"] or suspect["call"]
            yield f"   {name}: {suspect['reason']}"
    if not run["answers"]:
        yield "inconclusive: it holds no values that can be checked without a golden run."
    if not (run["pinned"] or any(answer["golden"] for answer in run["answers"])):
        yield f"It was not compared, as the project {run['project']} has no pinned golden run."
