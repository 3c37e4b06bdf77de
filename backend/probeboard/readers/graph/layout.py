"""Finds the folders of a dump: `rank_<N>/<net>/<graph>/<step>`, or `rank_<N>/<time>/step_<S>`."""

from collections import defaultdict
from collections.abc import Iterator

from probeboard.core.folder_names import Position, graph_step_of, is_graph_rank, rank_of
from probeboard.core.warnings import Warn
from probeboard.readers.assembly import finish_trace, list_snapshots, refuse_several, split_numbered
from probeboard.readers.coverage import Coverage, steps_by_rank
from probeboard.readers.graph import ascend, side_files
from probeboard.readers.graph.calls import CallWriter
from probeboard.readers.graph.runs import read_runs
from probeboard.readers.graph.values import STATISTICS_ROUNDOFF, Folder, find_values
from probeboard.readers.places import Place
from probeboard.readers.tensors.catalogue import Catalogue
from probeboard.trace import Content, Dump, Trace
from probeboard.trace.dump import Gap

_DEEPEST_STEP = 6  # folders below the rank's; Ascend's own writer adds a time and a device


def recognise(place: Place) -> Dump | None:
    if place.path.suffix == ".npy" and place.path.is_file():
        return None  # one tensor compares with any other, whatever kernel it is of
    by_position: dict[Position, list[Folder]] = defaultdict(list)
    roots: dict[object, Place] = {}
    for folder in _folders(place):
        position, rank_folder = _locate(folder.place)
        by_position[position].append(folder)
        roots.setdefault(
            rank_folder and split_numbered(rank_folder)[0], rank_folder or folder.place
        )
    if not by_position:
        return None
    refuse_several(place, list(roots.values()))
    snapshots = list_snapshots(
        by_position, _read, lambda folders: (file for one in folders for file in one.files())
    )
    content = {Content.STATISTICS}
    if any(folder.tensors for folders in by_position.values() for folder in folders):
        content.add(Content.TENSORS)
    coverage = Coverage(place)
    coverage.check_ranks_have_all_steps(steps_by_rank(snapshots))
    for empty in _empty_steps(place, [one for folders in by_position.values() for one in folders]):
        step, rank = _locate(empty)[0]
        coverage.add(Warn.FOLDER_EMPTY.about(empty), Gap(rank, range(step, step + 1)))
    return Dump(
        place.label,
        "mindspore-graph",
        "mindspore",
        frozenset(content),
        snapshots,
        coverage.warnings,
        not coverage.gaps,
        gaps=coverage.gaps,
    )


def _empty_steps(place: Place, filled: list[Folder]) -> Iterator[Place]:
    """Those that lie beside a step that has values."""
    steps = [one.place for one in filled if graph_step_of(one.place.path.name) is not None]
    for graph in dict.fromkeys(step.parent for step in steps):
        for name in graph.entries()[0] if graph.path.is_relative_to(place.path) else ():
            if graph_step_of(name) is not None and not any((graph / name).entries()):
                yield graph / name


def _folders(place: Place) -> Iterator[Folder]:
    listing = list(place.walk())
    converted = ascend.convert(listing)
    for folder, names in listing + converted:
        if found := find_values(folder, names):
            yield found


def _step_folder(folder: Place) -> Place:
    folder = Place(folder.path.resolve(), folder.label, folder.fence)
    return folder.parent if folder.path.name == ascend.CONVERTED else folder


def _locate(folder: Place) -> tuple[Position, Place | None]:
    """The step and rank, and the rank's folder if it is there."""
    above = _step_folder(folder)
    position = Position(step=graph_step_of(above.path.name) or 0)
    for _ in range(_DEEPEST_STEP):
        if rank_of(above.path.name) is not None:
            is_mindspores = is_graph_rank(above.path.name)  # msprobe's are `step<N>/rank<N>`
            outer = split_numbered(above)[1]
            return position._replace(rank=outer.rank) if is_mindspores else outer, above
        above = above.parent
    return position, None


def _read(folders: list[Folder], position: Position) -> Trace:
    catalogue, writer = Catalogue(), CallWriter()
    runs = []
    for folder in folders:
        rank_folder = _locate(folder.place)[1]
        number = _step_folder(folder.place).parent.path.name
        graph = side_files.read_graph(rank_folder, number)
        runs += read_runs(folder.read(catalogue), graph)
    if gap := side_files.selection_gap(rank_folder):
        catalogue.gaps.append(gap)
    for run in sorted(runs, key=lambda run: run.time):
        writer.add_run(run)
    has_table = not all(folder.tensors for folder in folders)
    return finish_trace(
        folders[0].place,
        position,
        writer.builder,
        catalogue,
        writer.stacks,
        STATISTICS_ROUNDOFF if has_table else 0.0,
    )
