"""`probeboard doctor`: checks the collector on the user's own device, with a report for bugs."""

from __future__ import annotations

import argparse
import json
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from probeboard.core.errors import ProbeboardError

_ADVICE = {
    "clean": "The collector works on this device.",
    "failed": "Do not trust captures from this device. Please report a bug, with all of the above.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", help="such as npu:0, cuda or cpu; by default the first accelerator, or the CPU"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def main(arguments: argparse.Namespace) -> int:
    report = diagnose(arguments.device)
    print(json.dumps(report, indent=2) if arguments.json else _text(report))
    return int(report["verdict"] != "clean")


def diagnose(device: str | None) -> dict[str, Any]:
    """Raises ProbeboardError if there is no such device."""
    try:
        is_loaded = hasattr(import_module("torch"), "npu")  # torch sees to that from 2.5 on
        if (device or "npu").startswith("npu") and not is_loaded and find_spec("torch_npu"):
            import_module("torch_npu")
    except (ImportError, OSError, RuntimeError) as error:
        raise ProbeboardError(f"doctor needs PyTorch, which cannot be loaded ({error}).") from None
    from probeboard.collector.doctor import checks

    report = checks.run_all(checks.device_named(device))
    report["environment"] = {**_own_version(), **report["environment"]}
    return report


def _own_version() -> dict[str, str]:
    return {
        f"version.{name}": package.version
        for name in ("probeboard", "probeboard-collector")
        for package in metadata.distributions(name=name)
    }


def _text(report: dict[str, Any]) -> str:
    width = max(map(len, report["environment"]))
    lines = [f"{name:{width}}  {value}" for name, value in report["environment"].items()]
    lines += ["", f"Checks on {report['device']}, in {report['seconds']:.0f} s:"]
    width = max(len(check["name"]) for check in report["checks"])
    for check in report["checks"]:
        detail = check["detail"].replace("\n", "\n" + " " * (width + 13))
        lines.append(f"  {check['status']:7}  {check['name']:{width}}  {detail}")
    lines += [f"warning: {warning}" for warning in report["warnings"]]
    return "\n".join([*lines, "", f"{report['verdict']}: {_ADVICE[report['verdict']]}"])
