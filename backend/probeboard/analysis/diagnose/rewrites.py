"""Excuses the intermediate values of code that the two runs write differently.

Scaling the query or scaling the scores gives the same attention, yet the two `matmul` calls pair
by name and their values differ. So in rewritten code a pair that disagrees is judged only if the
disagreement lasts until the next sync point: a module, or an operator with weights, that both
runs call. A sync point is always judged, so whatever does last is still found.

`cancellation` follows a difference along the data flow. Rewritten code has no common data flow,
so here the order of the calls stands in for it.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from probeboard.analysis.align import Alignment, Body, same_order
from probeboard.analysis.align.outcomes import final_values
from probeboard.analysis.diagnose.rows import Rows, Run
from probeboard.analysis.measure import Evidence, Measures
from probeboard.analysis.measure.statistics import estimate_error
from probeboard.core.operators import Trait, argument_name, has_trait, job_of
from probeboard.trace import CallKind, Phase, Role, ValueKind, dtypes
from probeboard.trace.arrays import ABSENT, Bools, take

_MARGIN = 4.0  # by which an error may exceed the one before it and still be the same error
_FINEST_NOISE = 2.5e-5  # two frameworks' float32 kernels stay within `_MARGIN` of this
_COARSEST_NOISE = dtypes.float_format("bfloat16").roundoff
_REORDERED = 0.01  # a few elements that drifted leave the statistics alone too, but stay nearer


class Rewrites(NamedTuple):
    excused: Bools  # by row: the two values are different things, with no effect
    covered: Bools  # by node: a later result agrees, so the call needs no counterpart


@np.errstate(all="ignore")
def find_rewrites(alignment: Alignment, measures: Measures) -> Rewrites:
    if not (alignment.bodies or alignment.substituted.any()):
        return Rewrites(np.zeros(len(alignment), bool), np.zeros(len(alignment.target_call), bool))
    return _Search(Rows(alignment, measures, frozenset())).run()


class _Segment(NamedTuple):
    """The target's operators between two sync points."""

    operators: list[int]
    end: int  # the sync point that follows them; ABSENT at the end of the body
    level: float | None  # the error there, or None if that error arose in this segment


class _Errors:
    """The errors of each pair of calls. NaN means no evidence: it neither agrees nor disagrees."""

    def __init__(self, rows: Rows) -> None:
        self._rows, measures = rows, rows.measures
        self.excused_rows, self.excused_nodes = (
            np.zeros(len(rows), bool),
            np.zeros(rows.nodes, bool),
        )
        self._first_row: list[int] = np.searchsorted(rows.node, np.arange(rows.nodes + 1)).tolist()
        self._role: list[int] = rows.alignment.slot_column("role").tolist()
        kinds = rows.alignment.slot_columns("kind", ABSENT)
        is_tensor = kinds[0] == ValueKind.TENSOR
        self.main_input = self._first_by_node(is_tensor & np.equal(self._role, Role.INPUT))
        self.main_output = self._first_by_node(is_tensor & rows.is_output)

        is_known = is_tensor & (kinds[1] == ValueKind.TENSOR) & rows.node_paired[rows.node]
        self._other_axes = measures.other_shape.copy()
        shapes = (one[measures.other_shape] for one in rows.alignment.slot_columns("shape", None))
        self._other_axes[measures.other_shape] = [not same for same in map(same_order, *shapes)]
        is_known &= (measures.evidence != Evidence.CHECKSUM) | ~measures.other_checksum
        error = np.where(self._other_axes, np.inf, np.where(is_known, measures.error, np.nan))
        self._error: list[float] = error.tolist()
        coarsest = max(run.trace.slots.roundoff.max(initial=0) for run in rows.runs)
        self._noise = float(np.clip(coarsest, _FINEST_NOISE, _COARSEST_NOISE))

    def _first_by_node(self, chosen: Bools) -> list[int]:
        last_first = np.flatnonzero(chosen)[::-1]
        first = np.full(self._rows.nodes + 1, ABSENT)  # the last answers for ABSENT
        first[self._rows.node[last_first]] = last_first
        found: list[int] = first.tolist()
        return found

    def tolerance(self, level: float = 0.0) -> float:
        """The largest error that adds nothing to one of `level`."""
        return _MARGIN * (level if self._noise < level < math.inf else self._noise)

    def of_row(self, row: int) -> float:
        return math.nan if row == ABSENT or self.excused_rows[row] else self._error[row]

    def of_input(self, node: int) -> float:
        return self.of_row(self.main_input[node])

    def of_result(self, node: int) -> float:
        return self.of_row(self.main_output[node])

    def of_outputs(self, node: int) -> float:
        """The largest."""
        outputs = self.rows_of(node, Role.OUTPUT) if node != ABSENT else []
        return max((error for error in map(self.of_row, outputs) if error >= 0), default=math.nan)

    def rows_of(self, node: int, role: Role | None = None) -> list[int]:
        rows = range(self._first_row[node], self._first_row[node + 1])
        return [row for row in rows if role is None or self._role[row] == role]

    def is_paired(self, node: int) -> bool:
        return bool(self._rows.node_paired[node] and not self.excused_nodes[node])

    def has_other_axes(self, node: int) -> bool:
        row = self.main_output[node]
        return bool(row != ABSENT and self._other_axes[row] and not self.excused_rows[row])

    def excuse_call(self, node: int) -> None:
        self.excused_nodes[node] = self.excused_rows[self.rows_of(node)] = True

    def excuse_conventions(self, rows: Iterable[int], level: float) -> list[int]:
        """Of values that changed no result, those that differ as conventions do."""
        found = [row for row in rows if self._is_convention(row, level)]
        self.excused_rows[found] = True
        return found

    def excuse_permuted_axes(self) -> None:
        """Where another class or operator holds the same elements as [T, B, H], not [B, T, H]."""
        rows = self._rows
        for row in np.flatnonzero(
            self._other_axes & rows.alignment.substituted[rows.node]
        ).tolist():
            target, golden = (sorted(run.form(row).shape) for run in rows.runs)
            operators = {run.operator(int(rows.node[row])) for run in rows.runs}
            self.excused_rows[row] = (
                target == golden and len(operators) > 1 and self._is_reordered(row)
            )

    def is_other_switch(self, row: int) -> bool:
        """Whether it is a flag, a name or a count that differs."""
        rows = self._rows
        if not rows.paired[row] or rows.is_tensor[row] or rows.target.form(row).dtype == "float":
            return False
        return rows.target.value(row) != rows.golden.value(row)

    def _is_convention(self, row: int, level: float) -> bool:
        rows = self._rows
        if not rows.paired[row] or self.excused_rows[row]:
            return False
        target, golden = rows.target.form(row), rows.golden.form(row)
        if target.kind is golden.kind is ValueKind.TENSOR:
            # A weight may be transposed, but other numbers in it are worth knowing.
            may_be = not self._is_weight(row) or self._is_reordered(row)
            return may_be and self.of_row(row) > self.tolerance(level)
        kinds = target.kind, golden.kind
        if ValueKind.TENSOR in kinds or ValueKind.NONE in kinds:
            return ValueKind.TENSOR in kinds  # None may be an object that was not described
        # A constant or a named switch, such as an epsilon, matters even where rounding hides it.
        is_setting = target.dtype == golden.dtype != "int" and (
            target.dtype == "float" or not target.key[:1].isdigit()
        )
        return not is_setting and rows.target.value(row) != rows.golden.value(row)

    def _is_weight(self, row: int) -> bool:
        """A module's parameter, or that parameter as an operator's argument."""
        rows, form = self._rows, self._rows.target.form(row)
        is_forward_operator = (
            rows.kind[row] == CallKind.OPERATOR and rows.phase[row] == Phase.FORWARD
        )
        if form.role is Role.INPUT and is_forward_operator:
            operator = rows.target.operator(int(rows.node[row]))
            return argument_name(operator, form.key) in ("weight", "bias")
        return form.role is Role.PARAMETER

    def _is_reordered(self, row: int) -> bool:
        """Whether it differs though its statistics agree, as for one set of elements."""
        (target, at), (golden, other) = (
            (run.trace.slots, run.slot[[row]]) for run in self._rows.runs
        )
        known = target.known[at] & golden.known[other]
        if not (self.of_row(row) > _REORDERED and target.size[at] == golden.size[other]):
            return False
        statistics = target.statistics[at], golden.statistics[other]
        error = estimate_error(*statistics, known, target.size[at], np.zeros(1, bool))
        return bool(known.any() and error[0] <= self.tolerance())


class _Search:
    """Calls are nodes, and values are rows."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._alignment, self._errors = rows, rows.alignment, _Errors(rows)
        self._is_operator = rows.node_kind == CallKind.OPERATOR
        self._rearranges = self._is_operator & rows.by_operator(_rearranges, bool)
        self._is_weighted = np.logical_or(
            *(take(run.flow.by_operator(_is_weighted, bool), run.call, False) for run in rows.runs)
        )
        self._holds_modules = [*map(_holds_modules, rows.runs)]
        self._covered = np.zeros(rows.nodes, bool)
        self._loose: set[int] = set()  # forward calls whose gradients may differ harmlessly
        self._transposed: set[tuple[str | None, str]] = set()  # weights, by name

    def run(self) -> Rewrites:
        rows, errors = self._rows, self._errors
        errors.excuse_permuted_axes()
        switched: set[int] = set()
        for body in self._alignment.bodies:
            if body.edits:
                self._in_operators(body)
                owner = body.owner
                while owner != ABSENT and owner not in switched:
                    switched.add(owner)
                    owner = int(rows.node_parent[owner])
            if body.owner != ABSENT and self._holds_modules[0][body.owner]:
                self._in_containers(body)
        is_forward = rows.node_phase == Phase.FORWARD
        for node in np.flatnonzero(self._alignment.substituted & is_forward).tolist():
            if errors.is_paired(node):
                self._in_arguments(node)
        self._in_lone_modules()
        for node in switched:
            self._in_switches(node)
        if self._loose:
            self._in_backward()

        excused = errors.excused_rows & rows.paired & ~self._alignment.pinned_rows
        excused &= ~rows.is_substituted
        if excused.any():  # what the step computed last is an outcome, and nothing vouches for it
            finals = final_values(rows.target.trace, rows.target.flow)
            excused[rows.target.row_of_slot[finals]] = False
        covered = self._covered | take(self._covered, self._alignment.twin, False)
        return Rewrites(excused, covered)

    def _in_operators(self, body: Body) -> None:
        place = {node: at for at, node in enumerate(body.golden, 1)}
        start = 0
        for operators, end, level in self._segments(body):
            stop = len(body.golden) if end == ABSENT else place.get(end, 0)
            if end in body.edits or not body.edits.isdisjoint(operators):
                self._loose.update(operators)
                if level is not None:
                    calls = operators if end == ABSENT else [*operators, end]
                    self._cover(body, calls, body.golden[start:stop])
                self._excuse_intermediates(operators, level)
            start = max(start, stop)

    def _segments(self, body: Body) -> Iterator[_Segment]:
        errors, tolerance = self._errors, self._errors.tolerance
        level = _finite(errors.of_input(body.owner))
        seen = {self._first_input(body.owner)}
        operators: list[int] = []

        def close(end: int, error: float) -> _Segment:
            return _Segment(
                operators, end, max(level, error) if error <= tolerance(level) else None
            )

        for node in body.target:
            if not self._is_sync_point(node):
                operators.append(node)
                continue
            taken, given = errors.of_input(node), errors.of_outputs(node)
            value = self._first_input(node)
            if value not in seen:
                error = float(np.fmin(taken, given))
            else:
                # The key's input says nothing of what was done to the query. But if the key is at
                # fault, what follows cannot be blamed on the query's operators either.
                error = level if given > tolerance(max(level, taken)) else math.nan
            if not math.isnan(error):
                yield close(node, error)
                operators = []
            seen.add(value)
            level = max(level, _finite(given))
        yield close(ABSENT, self._final_error(body, operators))

    def _is_sync_point(self, node: int) -> bool:
        return self._errors.is_paired(node) and bool(
            not self._is_operator[node]
            or (self._is_weighted[node] and not self._errors.has_other_axes(node))
        )

    def _first_input(self, node: int) -> bytes | None:
        row, target = self._errors.main_input[node], self._rows.target
        return None if row == ABSENT else target.trace.slots.statistics[target.slot[row]].tobytes()

    def _final_error(self, body: Body, last: list[int]) -> float:
        errors = self._errors
        if not math.isnan(own := errors.of_outputs(body.owner)):
            return own
        if body.phase is Phase.OPTIMIZER:
            # Two implementations of a step share no intermediate. The next step's weights tell.
            paired = sum(map(errors.is_paired, last))
            return 0.0 if 2 * paired < max(len(body.target), len(body.golden)) else math.nan
        return next((one for one in map(errors.of_result, reversed(last)) if one >= 0), math.nan)

    def _cover(self, body: Body, target: list[int], golden: list[int]) -> None:
        """Operators that one dump merely left out are missing evidence, unless they only move
        elements or a module's result vouches for them, as it does for compiled code."""
        is_rewritten = (
            body.owner != ABSENT
            or not any(all(map(self._errors.is_paired, nodes)) for nodes in (target, golden))
            or (self._alignment.substituted[target] & self._is_operator[target]).any()
        )
        nodes = [*target, *golden]
        self._covered[nodes] |= self._rearranges[nodes] | is_rewritten

    def _excuse_intermediates(self, operators: list[int], level: float | None) -> None:
        """With no `level` the fault may be here, so only results of other shapes are excused."""
        errors = self._errors
        for node in operators:
            if not errors.is_paired(node) or self._alignment.pinned[node]:
                continue
            if level is None:
                if errors.has_other_axes(node):
                    errors.excuse_call(node)
            elif errors.of_result(node) > errors.tolerance(level):
                errors.excuse_call(node)
            else:
                errors.excuse_conventions(errors.rows_of(node), level)

    def _in_containers(self, body: Body) -> None:
        """A module that only seemed to be the same one, or that ends a residual sum later."""
        errors = self._errors
        for node in filter(self._is_guessed_container, body.target):
            level, final = _finite(errors.of_input(body.owner)), errors.of_outputs(body.owner)
            if final <= errors.tolerance(level):
                ends = {errors.main_input[node], errors.main_output[node]} - {ABSENT}
                if errors.excuse_conventions(ends, max(level, final)):
                    self._loose.add(node)

    def _is_guessed_container(self, node: int) -> bool:
        """Layers that hold a weight and no other module are the evidence, and stay."""
        if self._is_operator[node] or self._alignment.pinned[node]:
            return False
        names = {
            (run.trace.calls.module[run.call[node]], run.operator(node)) for run in self._rows.runs
        }
        is_leaf = not any(holds[node] for holds in self._holds_modules)
        weights = self._errors.rows_of(node, Role.PARAMETER)
        return len(names) > 1 and not (
            is_leaf and (self._rows.target.slot[weights] != ABSENT).any()
        )

    def _in_arguments(self, node: int) -> None:
        """A call that gives the same result was given the same thing, however that is spelled."""
        errors = self._errors
        given = errors.of_outputs(node)
        if given <= errors.tolerance(errors.of_input(node)):
            self._covered[node] = True
            weights = errors.rows_of(node, Role.PARAMETER)
            others = set(errors.rows_of(node, Role.INPUT)) - {errors.main_input[node]}
            if found := errors.excuse_conventions([*weights, *others], given):
                self._loose.add(node)
                name = self._rows.target.weight_name
                self._transposed.update(name(row) for row in found if row in weights)
        elif self._rearranges[node] and not self._alignment.pinned[node]:
            errors.excuse_call(node)  # another order of axes; what is computed from it tells
            self._loose.add(node)

    def _in_lone_modules(self) -> None:
        """Another stack has modules for what this one does inline. The one around them vouches."""
        rows, errors = self._rows, self._errors
        has_matrix = rows.any_by_node(rows.is_parameter & (rows.axes > 1) & rows.learns)
        is_lone = ~rows.node_paired & (rows.node_kind == CallKind.MODULE) & ~has_matrix
        for node in np.flatnonzero(is_lone & (rows.node_phase == Phase.FORWARD)).tolist():
            outer = int(rows.node_parent[node])
            while outer != ABSENT and not errors.of_outputs(outer) >= 0:
                outer = int(rows.node_parent[outer])
            self._covered[node] |= outer != ABSENT and self._alignment.substituted[outer]

    def _in_switches(self, node: int) -> None:
        """A setting such as `use_flash` that chose other code, with the same result."""
        errors = self._errors
        switches = [*filter(errors.is_other_switch, errors.rows_of(node, Role.INPUT))]
        if switches and errors.of_outputs(node) <= errors.tolerance(errors.of_input(node)):
            errors.excused_rows[switches] = True

    def _in_backward(self) -> None:
        """Gradients in rewritten code are held to those of the next call that is not in it."""
        rows, errors, target = self._rows, self._errors, self._rows.target
        calls = target.trace.calls
        forward = take(np.maximum(calls.twin, calls.repeats), target.call, ABSENT)
        sources = take(target.node_of_call, forward, ABSENT)
        later = rows.node_paired & ((rows.node_phase != Phase.FORWARD) | (sources != ABSENT))
        trusted = ABSENT
        for node in filter(errors.is_paired, np.flatnonzero(later)[::-1].tolist()):
            source, own = int(sources[node]), errors.rows_of(node)
            if source == ABSENT:
                if self._transposed and rows.node_kind[node] in (
                    CallKind.GRADIENTS,
                    CallKind.UPDATE,
                ):
                    for row in filter(rows.paired.__getitem__, own):
                        errors.excused_rows[row] |= target.weight_name(row) in self._transposed
            elif not errors.is_paired(source):
                errors.excuse_call(node)
            elif source not in self._loose:
                trusted = node if errors.main_input[node] != ABSENT else trusted
            elif trusted != ABSENT:
                level = max(_finite(errors.of_input(trusted)), _finite(errors.of_result(trusted)))
                errors.excuse_conventions(own, level)


def _holds_modules(run: Run) -> Bools:
    """By node."""
    calls = run.trace.calls
    holds = np.isin(run.call, calls.parent[calls.kind == CallKind.MODULE])
    return np.where(run.call == ABSENT, False, holds)


def _rearranges(operator: str) -> bool:
    return has_trait(job_of(operator), Trait.REARRANGES)


def _is_weighted(operator: str) -> bool:
    return has_trait(job_of(operator), Trait.WEIGHTED)


def _finite(error: float) -> float:
    """An error as a level to go on from."""
    return error if math.isfinite(error) else 0.0
