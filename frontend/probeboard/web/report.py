"""A comparison as one HTML file with no script, to attach to a bug."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.diagnose import Status
from probeboard.analysis.measure import Evidence
from probeboard.analysis.reasons import Language
from probeboard.analysis.results import ComparisonResult
from probeboard.analysis.rules import Rule
from probeboard.analysis.views.heatmaps import Heatmap, ModuleCells, heatmap
from probeboard.analysis.views.languages import translated
from probeboard.analysis.views.names import label
from probeboard.analysis.views.nodes import NodeFilter
from probeboard.analysis.views.outline import Outline, outline_of_comparison
from probeboard.analysis.views.profile import Point, profile
from probeboard.analysis.views.rows import tolerances
from probeboard.analysis.views.token_map import TokenCells, TokenMap
from probeboard.trace import Role, Stack, Trace, ValueKind
from probeboard.trace.arrays import ABSENT
from probeboard.web import report_figures
from probeboard.web.rendering import STATIC, render

if TYPE_CHECKING:  # `compare --html` should not wait for the database's libraries
    from probeboard.store.notes import Note

_STYLESHEETS = ("tokens.css", "base.css", "report.css")
_POINTS, _TOKEN_COLUMNS = 600, 64
_VALUES_OF_A_CALL = 40


class _Value(NamedTuple):
    form: str
    statistics: list[float | None]
    checksum: str | None = None


class _Row(NamedTuple):
    role: str
    key: str
    status: str
    error: float
    evidence: str
    tolerance: float
    sides: list[_Value | None]


class _Call(NamedTuple):
    rows: list[_Row]
    stacks: list[Stack]


@dataclass(frozen=True)
class _Digest:
    step: int
    rank: int
    points: list[Point]
    phase: str  # of the layers
    layers: Heatmap
    tokens: TokenMap | None
    suspects: dict[str, _Call | None]  # by name


class HtmlReport:
    """Observes a comparison, and then gives the report's text."""

    def __init__(self, target: str, golden: str) -> None:
        self._names = {"target": target, "golden": golden}
        self._digests: dict[tuple[int, int], _Digest] = {}

    @staticmethod
    def digest(comparison: TraceComparison, stored: Outline | None = None) -> _Digest:
        outline = outline_of_comparison(comparison) if stored is None else stored
        target, findings = comparison.alignment.target, comparison.diagnosis.findings
        phase: Any = findings[0].suspect.phase if findings else "forward"
        return _Digest(
            step=target.step,
            rank=target.rank,
            points=profile(outline, "error", NodeFilter(), _POINTS).points,
            phase=phase,
            layers=heatmap([(target.step, ModuleCells.of(outline))], "layer", "error", phase),
            tokens=cells.drawn() if (cells := TokenCells.of(comparison, _TOKEN_COLUMNS)) else None,
            suspects={found.suspect.call: _call(comparison, found.node) for found in findings},
        )

    def collect(self, digest: _Digest) -> None:
        """Suspects come from the first step that has any, so later steps need not be kept."""
        blamed = next((one.step for one in self._digests.values() if one.suspects), digest.step)
        if not self._digests or (digest.suspects and digest.step == blamed):
            self._digests[digest.step, digest.rank] = digest

    def text(
        self,
        result: ComparisonResult,
        language: Language = "en",
        notes: Sequence[tuple[str, "Note"]] = (),
        rules: Sequence[Rule] = (),
    ) -> str:
        """Each note comes with its side. `rules` are the project's."""
        places = ((one.step, 0 if one.joined_call else one.rank) for one in result.suspects)
        digests = [*map(self._digests.get, places)]
        shown = next(filter(None, [*digests, *self._digests.values()]))
        result = translated(result, language)
        styles = "".join((STATIC / "css" / name).read_text("utf-8") for name in _STYLESHEETS)
        return render(
            "report.html",
            language,
            **self._names,
            styles=styles,
            styles_hash=f"sha256-{b64encode(sha256(styles.encode()).digest()).decode()}",
            headline=result.headline.template(language),
            result=result,
            suspects=[
                (suspect, digest and digest.suspects.get(suspect.call))
                for suspect, digest in zip(result.suspects, digests, strict=True)
            ],
            shown=shown,
            notes=notes,
            rules=rules,
            figures=report_figures,
        )


def _call(comparison: TraceComparison, node: int) -> _Call | None:
    if node == ABSENT:
        return None
    alignment, measures = comparison.alignment, comparison.measures
    traces = alignment.target, alignment.golden
    rows, bounds = [], tolerances(comparison)
    for row in np.flatnonzero(alignment.node == node)[:_VALUES_OF_A_CALL]:
        slots = alignment.target_slot[row], alignment.golden_slot[row]
        side = int(slots[0] == ABSENT)
        form = traces[side].slots.form_of(slots[side])
        rows.append(
            _Row(
                role=label(Role(form.role)),
                key=form.key,
                status=label(Status(comparison.diagnosis.status[row])),
                error=float(measures.error[row]),
                evidence=label(Evidence(measures.evidence[row])),
                tolerance=float(bounds[row]),
                sides=[*map(_value, traces, slots)],
            )
        )
    calls = alignment.target_call[node], alignment.golden_call[node]
    pairs = zip(traces, calls, strict=True)
    return _Call(rows, [() if call == ABSENT else trace.stack_of(call) for trace, call in pairs])


def _value(trace: Trace, slot: int) -> _Value | None:
    if slot == ABSENT:
        return None
    slots, form = trace.slots, trace.slots.form_of(slot)
    if form.kind is not ValueKind.TENSOR:
        return _Value(str(slots.value[slot]), [])
    statistics = np.where(slots.known[slot], slots.statistics[slot], np.array(None))
    return _Value(f"{form.dtype} {list(form.shape)}", statistics.tolist(), slots.checksum[slot])
