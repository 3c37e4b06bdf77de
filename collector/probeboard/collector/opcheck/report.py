"""One rank's report: a file for each step, and what is said when it ends."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from probeboard.collector.notices import logger
from probeboard.collector.opcheck import rows
from probeboard.collector.opcheck.checker import Finding
from probeboard.collector.opcheck.options import Options
from probeboard.collector.opcheck.step_file import StepFile
from probeboard.core.masking import mask_message
from probeboard.core.opcheck.records import REFERENCE, Check, Status

_MAX_SAVED_FAILURES = 3  # of one operator: a broken kernel fails at every call


class Report:
    def __init__(self, options: Options) -> None:
        self.statuses: Counter[Status] = Counter()
        self._options = options
        self._failures: Counter[str] = Counter()

    def add(self, file: StepFile, finding: Finding, stacks: Sequence[Any]) -> None:
        site, outcome, is_fixed = finding
        operator, status = outcome.case.operator, outcome.status
        self.statuses[status] += 1
        if status is Status.FAILED:
            self._failures[operator.name] += 1
            if self._failures[operator.name] == 1 and site.origin is None:
                where = f" in {site.module}" if site.module else ""
                logger.warning("Probeboard: %s fails its check%s.", operator.name, where)
        save = file.save if self._is_saved(finding) else None
        check = Check(
            file.name_for(operator.name),
            operator.name,
            status,
            operator.overload,
            *site,
            outcome.case.device,
            self._options.perturb or REFERENCE,
            outcome.excuse,
            mask_message(outcome.detail),
            is_fixed,
            rows.arguments_of(outcome, save),
            rows.outputs_of(outcome, save),
        )
        file.add(check, stacks)

    def print_summary(self, folder: Path) -> None:
        counts = ", ".join(f"{self.statuses[status]:,} {status.value}" for status in Status)
        print(
            f"Probeboard: operator calls: {counts}. Run: probeboard ops {folder}", file=sys.stderr
        )

    def _is_saved(self, finding: Finding) -> bool:
        save, name = self._options.save, finding.outcome.case.operator.name
        if not isinstance(save, str):
            return bool(save.matching(name, finding.site.module))
        is_failure = finding.outcome.status is Status.FAILED
        is_early = self._failures[name] <= _MAX_SAVED_FAILURES
        return save == "all" or (save == "failing" and is_failure and is_early)
