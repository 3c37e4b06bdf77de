"""Says which layout a joining assumed."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from probeboard.analysis.parallel.hands import Hand
from probeboard.analysis.parallel.joining import Joining
from probeboard.analysis.parallel.orders import PLAIN
from probeboard.analysis.parallel.pile import DATA, MICRO, MODEL
from probeboard.analysis.parallel.team import Team
from probeboard.analysis.parallel.wording import listed, paths_text, ranks_text
from probeboard.analysis.reasons.ranks import Layout
from probeboard.analysis.results import Statement
from probeboard.trace import CallKind, Phase


def describe_layout(joining: Joining) -> list[Statement]:
    statements = []
    for side, hand in enumerate(joining.tensors.hands):
        statements += [*_seating(hand.team), *_cuts(joining, hand, side)]
    if (scale := joining.tensors.scale) != 1:
        statements.append(Statement.of(Layout.GRADIENT_SCALE, factor=1 / scale))
    return statements


def _seating(team: Team) -> Iterator[Statement]:
    run, (stages, data, model) = team.surveyed.roster.label, team.mesh.extent
    ranks, micro_steps = len(team.mesh.seats), team.pile.grid[MICRO]
    if ranks == micro_steps == 1:
        yield Statement.of(Layout.ONE_PROCESS, run=run)
        return
    yield Statement.of(
        Layout.GRID,
        run=run,
        ranks=ranks,
        stages=stages,
        data=data,
        model=model,
        micro_steps=micro_steps,
    )
    shifted = [chunk for chunk in team.chunks if any(chunk.shifts.values())]
    if shifted:
        shifts = listed(
            f"{chunk.prefix}{stem}* +{shift} ({ranks_text(team.mesh.ranks_of(chunk.stage))})"
            for chunk in shifted
            for stem, shift in chunk.shifts.items()
        )
        yield Statement.of(Layout.LAYERS_SHIFTED, run=run, shifts=shifts)
    if team.expert_shifts:
        yield Statement.of(Layout.EXPERTS_SPREAD, run=run)


def _cuts(joining: Joining, hand: Hand, side: int) -> Iterator[Statement]:
    run, tensors = hand.team.surveyed.roster.label, joining.tensors
    weights, fused, data_axes = defaultdict(list), defaultdict(list), set[int]()
    is_shown = tensors.is_joined & (hand.kind == CallKind.MODULE) & (hand.phase == Phase.FORWARD)
    for row in np.flatnonzero(is_shown & (hand.parts > 1)).tolist():
        found = tensors.arranger.found.get(row)
        split = found[side].split if found else hand.splits[row]
        if hand.is_state[row] and len(split.shape) > 1 and split.axes[MODEL] is not None:
            weights[split.axes[MODEL]].append(hand.module(row))
            if found and (order := found[side].orders[MODEL]) != PLAIN:
                fused[str(order)].append(hand.module(row))
        elif (axis := split.axes[DATA]) is not None and not data_axes:
            data_axes.add(axis)
            yield Statement.of(Layout.DATA_CUT, run=run, axis=axis)
    for axis, paths in sorted(weights.items()):
        yield Statement.of(Layout.WEIGHTS_CUT, run=run, axis=axis or 0, modules=paths_text(paths))
    for sections, paths in fused.items():
        yield Statement.of(
            Layout.WEIGHTS_FUSED, run=run, sections=sections, modules=paths_text(paths)
        )
    for split in [one for one in hand.splits if one.padded][:1]:
        lengths = zip(split.shape, split.padded, strict=True)
        length, padded = next(pair for pair in lengths if pair[0] != pair[1])
        yield Statement.of(Layout.VOCABULARY_PADDED, run=run, length=length, padded=padded)
    if (tensors.is_joined & (hand.kind == CallKind.UPDATE) & hand.is_cut[:, DATA]).any():
        yield Statement.of(Layout.OPTIMIZER_CUT, run=run)
