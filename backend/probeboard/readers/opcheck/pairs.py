"""The outputs that msprobe's online dispatch saved from the device and the CPU, judged anew."""

import re
from collections import defaultdict

import numpy as np

from probeboard.core.folder_names import Position
from probeboard.core.opcheck import bounds
from probeboard.core.opcheck.blocks import as_real
from probeboard.core.opcheck.figures import single_benchmark
from probeboard.core.opcheck.records import Check, Excuse, Measure, Output, Status, Tensor
from probeboard.readers.opcheck.assembly import safe_to_show, tables_of
from probeboard.readers.opcheck.names import OUTPUT, SIDES
from probeboard.readers.opcheck.reports import check_of
from probeboard.readers.places import Place
from probeboard.readers.tensors.catalogue import Catalogue, Summary
from probeboard.readers.text import natural_order
from probeboard.trace.checks import REFERENCE_SUFFIX, CheckedTrace


def read_trace(
    place: Place, at: Position, folder: Place | None, reported: list[Check]
) -> CheckedTrace:
    """`reported` holds the verdicts of msprobe's tables, which stand where no pair was saved."""
    catalogue = Catalogue()
    locations: dict[tuple[str, str], str | None] = {}
    outputs: dict[str, list[Output]] = defaultdict(list)
    for file in _files(folder) if folder else ():
        assert folder is not None
        call, key = file["call"], file["key"] or "0"
        ours, theirs = (
            catalogue.add_if_readable(folder / side / file[0]).get("") for side in SIDES
        )
        if ours and theirs:
            locations[call, key] = ours.location
            locations[call, key + REFERENCE_SUFFIX] = theirs.location
            outputs[call].append(_judged(key, ours, theirs, catalogue))
        else:
            outputs[call].append(Output(key, Tensor("", ()), Measure(Status.UNCHECKED)))
    checks = [check_of(call, found, _excuse(found)) for call, found in outputs.items()]
    checks += [check for check in reported if check.name not in outputs]
    checks = list(map(safe_to_show, checks))
    return CheckedTrace(
        place.label,
        *at,
        *tables_of(checks, lambda call, key, _: locations.get((call, key))),
        [],
        catalogue,
        catalogue.gaps,
        complete=not catalogue.gaps,
        checks=checks,
    )


def _files(folder: Place) -> list[re.Match[str]]:
    names = {name for side in SIDES for name in (folder / side).entries()[1]}
    found = filter(None, map(OUTPUT.fullmatch, names))
    return sorted(found, key=lambda file: (int(file["number"]), natural_order(file[0])))


def _excuse(outputs: list[Output]) -> Excuse:
    return Excuse.REFERENCE_NAN if all(one.figures for one in outputs) else Excuse.NO_EVIDENCE


def _judged(key: str, ours: Summary, theirs: Summary, catalogue: Catalogue) -> Output:
    actual, expected = (as_real(catalogue.load(str(one.location))) for one in (ours, theirs))
    unit = max(bounds.unit_of(one.spelling) for one in (ours, theirs))
    # The inputs are not known, so a typical element stands for the terms that may have cancelled.
    floor = unit * _typical(expected)
    return Output(
        key,
        _described(ours),
        bounds.measure(actual, expected, ours.spelling, bounds.Allowance(unit, floor)),
        _described(theirs),
        single_benchmark(actual, expected, ours.spelling),
    )


def _typical(values: np.typing.NDArray[np.generic]) -> float:
    """About the root mean square of normal values, and unmoved by masks and outliers."""
    return 3 * bounds.small_value(values[values != 0].astype(np.float64))


def _described(summary: Summary) -> Tensor:
    largest, lowest, mean, norm = summary.statistics
    return Tensor(summary.spelling, summary.shape, None, (largest, lowest, mean, norm))
