"""A project is a name that runs share. One of them can be pinned as its golden run."""

from dataclasses import dataclass

from sqlalchemy import Connection, case, func, select, update

from probeboard.store import automatic, runs, schema


@dataclass(frozen=True)
class Project:
    name: str
    runs: int
    golden: int | None
    disk_bytes: int


def listing(connection: Connection) -> list[Project]:
    run = schema.runs.c
    golden = func.max(case((run.pinned, run.id)))
    query = select(run.project, func.count(), golden, func.sum(run.disk_bytes))
    rows = connection.execute(query.group_by(run.project).order_by(run.project))
    return [Project(name, count, pinned, int(size)) for name, count, pinned, size in rows]


def move(connection: Connection, run: int, project: str) -> None:
    elsewhere = update(schema.runs).where(schema.runs.c.id == run, schema.runs.c.project != project)
    moved = connection.execute(elsewhere.values(project=project, pinned=False)).rowcount
    if moved:
        automatic.compare_with_pinned(connection, run)


def pin(connection: Connection, run: int, *, pinned: bool) -> None:
    if pinned:
        runs.origin(connection, run)  # refuses one that has no data
        neighbours = update(schema.runs).filter_by(project=runs.get(connection, run).project)
        connection.execute(neighbours.values(pinned=schema.runs.c.id == run))
    else:
        connection.execute(update(schema.runs).filter_by(id=run).values(pinned=False))
