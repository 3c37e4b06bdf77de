"""Says which layout a plan assumes."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from probeboard.analysis.layout.accumulator import DATA, MICRO, MODEL
from probeboard.analysis.layout.distributed_run import DistributedRun
from probeboard.analysis.layout.plan import LayoutPlan
from probeboard.analysis.layout.shard_view import ShardView
from probeboard.analysis.layout.splits import PLAIN
from probeboard.analysis.layout.wording import listed, paths_text, ranks_text
from probeboard.analysis.reasons.ranks import Layout
from probeboard.analysis.results import Statement
from probeboard.trace import CallKind, Phase


def describe_layout(plan: LayoutPlan) -> list[Statement]:
    statements = []
    for side, view in enumerate(plan.tensors.views):
        statements += [*_mesh(view.run), *_cuts(plan, view, side)]
    if (scale := plan.tensors.scale) != 1:
        statements.append(Statement.of(Layout.GRADIENT_SCALE, factor=1 / scale))
    return statements


def _mesh(run: DistributedRun) -> Iterator[Statement]:
    label, (stages, data, model) = run.survey.snapshot.label, run.mesh.extent
    ranks, micro_steps = len(run.mesh.coords), run.accumulator.grid[MICRO]
    if ranks == micro_steps == 1:
        yield Statement.of(Layout.ONE_PROCESS, run=label)
        return
    yield Statement.of(
        Layout.GRID,
        run=label,
        ranks=ranks,
        stages=stages,
        data=data,
        model=model,
        micro_steps=micro_steps,
    )
    shifted = [chunk for chunk in run.chunks if any(chunk.shifts.values())]
    if shifted:
        shifts = listed(
            f"{chunk.prefix}{stem}* +{shift} ({ranks_text(run.mesh.ranks_of(chunk.stage))})"
            for chunk in shifted
            for stem, shift in chunk.shifts.items()
        )
        yield Statement.of(Layout.LAYERS_SHIFTED, run=label, shifts=shifts)
    if run.expert_shifts:
        yield Statement.of(Layout.EXPERTS_SPREAD, run=label)


def _cuts(plan: LayoutPlan, view: ShardView, side: int) -> Iterator[Statement]:
    label, tensors = view.run.survey.snapshot.label, plan.tensors
    weights, fused, data_axes = defaultdict(list), defaultdict(list), set[int]()
    is_shown = tensors.is_joined & (view.kind == CallKind.MODULE) & (view.phase == Phase.FORWARD)
    for row in np.flatnonzero(is_shown & (view.parts > 1)).tolist():
        found = tensors.arrangements.get(row)
        split = found[side].split if found else view.splits[row]
        if view.is_state[row] and len(split.shape) > 1 and split.axes[MODEL] is not None:
            weights[split.axes[MODEL]].append(view.module(row))
            if found and (order := found[side].orders[MODEL]) != PLAIN:
                fused[str(order)].append(view.module(row))
        elif (axis := split.axes[DATA]) is not None and not data_axes:
            data_axes.add(axis)
            yield Statement.of(Layout.DATA_CUT, run=label, axis=axis)
    for axis, paths in sorted(weights.items()):
        yield Statement.of(Layout.WEIGHTS_CUT, run=label, axis=axis or 0, modules=paths_text(paths))
    for sections, paths in fused.items():
        yield Statement.of(
            Layout.WEIGHTS_FUSED, run=label, sections=sections, modules=paths_text(paths)
        )
    for split in [one for one in view.splits if one.padded][:1]:
        lengths = zip(split.shape, split.padded, strict=True)
        length, padded = next(pair for pair in lengths if pair[0] != pair[1])
        yield Statement.of(Layout.VOCABULARY_PADDED, run=label, length=length, padded=padded)
    if (tensors.is_joined & (view.kind == CallKind.UPDATE) & view.is_cut[:, DATA]).any():
        yield Statement.of(Layout.OPTIMIZER_CUT, run=label)
