"""A sheet is one step and rank of a run or of a comparison. Both are browsed alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypeVar

from sqlalchemy import ColumnElement, Connection, Select, Table, select

from probeboard.analysis.diagnose import Status
from probeboard.analysis.views import heatmaps
from probeboard.analysis.views.heatmaps import Axis, Heatmap, ModuleCells
from probeboard.analysis.views.names import PhaseName, label
from probeboard.analysis.views.outline import Measure, Outline
from probeboard.analysis.views.rows import ComparedRows, Flows
from probeboard.analysis.views.token_map import TokenCells, TokenMap
from probeboard.store.blocks import read_block
from probeboard.store.errors import NotFoundError
from probeboard.store.paging import Page, Window, fetch_page
from probeboard.store.schema import blocks, forms, pairings, snapshots
from probeboard.store.schema.trace_tables import is_recorded
from probeboard.trace import Role

Side: TypeAlias = Literal["target", "golden"]
_T = TypeVar("_T")


@dataclass(frozen=True)
class Position:
    """A step and a rank. None takes the first that there is."""

    step: int | None = None
    rank: int | None = None


@dataclass(frozen=True)
class Book:
    """All the sheets of one run or comparison."""

    table: Table
    owned: ColumnElement[bool]
    block_owner: ColumnElement[int]

    @classmethod
    def of_run(cls, run: int) -> "Book":
        return cls(snapshots, (snapshots.c.run_id == run) & is_recorded, blocks.c.snapshot_id)

    @classmethod
    def of_comparison(cls, analysis: int) -> "Book":
        return cls(pairings, pairings.c.analysis_id == analysis, blocks.c.pairing_id)

    def at(self, at: Position) -> Select[Any]:
        wanted = [self.table.c[name] == n for name, n in vars(at).items() if n is not None]
        return select(self.table).where(self.owned, *wanted)

    def open(self, connection: Connection, at: Position) -> "Sheet":
        first = self.at(at).order_by(self.table.c.step, self.table.c.rank).limit(1)
        record = connection.execute(first).first()
        if record is None:
            place = " ".join(f"{name} {n}" for name, n in vars(at).items() if n is not None)
            raise NotFoundError(f"There is no data at {place}." if place else "There is no data.")
        return Sheet(connection, self, record)

    def sheets(self, connection: Connection, at: Position) -> Iterator["Sheet"]:
        """Here None takes every step or rank."""
        query = self.at(at).order_by(self.table.c.step, self.table.c.rank)
        return (Sheet(connection, self, record) for record in connection.execute(query).all())


@dataclass(frozen=True)
class Sheet:
    connection: Connection
    book: Book
    record: Any  # of `snapshots` or `pairings`

    @property
    def is_comparison(self) -> bool:
        return self.book.table is pairings

    @cached_property
    def outline(self) -> Outline:
        return self._block("outline", Outline)

    @cached_property
    def rows(self) -> Flows:
        return self._block("rows", ComparedRows if self.is_comparison else Flows)

    @cached_property
    def sides(self) -> dict[Side, Any]:
        """Records of `snapshots`. A run is its own target."""
        if not self.is_comparison:
            return {"target": self.record}
        target, golden = (
            self.connection.execute(select(snapshots).filter_by(id=snapshot)).one()
            for snapshot in (self.record.target_snapshot_id, self.record.golden_snapshot_id)
        )
        return {"target": target, "golden": golden}

    @cached_property
    def suffixes(self) -> set[str]:
        """What may follow a call's name or a module's path in the name of a value."""
        structures = [side.structure_id for side in self.sides.values()]
        query = select(*forms.c["suffix", "key", "role"]).distinct()
        found = self.connection.execute(query.where(forms.c.structure_id.in_(structures))).all()
        weights = {f".{form.key}" for form in found if form.role == Role.PARAMETER}
        return weights | {form.suffix for form in found}

    def read_ahead(self) -> None:
        """Unpack what the tree and a call's details need."""
        _ = self.outline, self.rows

    def check(self, noun: str, index: int, count: int) -> None:
        if index >= count:
            place = f"step {self.record.step} rank {self.record.rank}"
            raise NotFoundError(f"There is no {noun} {index} at {place}.")

    def heatmap(self, axis: Axis, measure: Measure, phase: PhaseName) -> Heatmap:
        """Against layers here, against steps at this rank, or against ranks at this step."""
        table, along = self.book.table, "step" if axis == "layer" else axis
        here = Position(self.record.step, self.record.rank)
        query = (
            self.book.at(here if axis == "layer" else replace(here, **{along: None}))
            .with_only_columns(table.c[along], blocks.c.id)
            .join_from(table, blocks, self.book.block_owner == table.c.id)
            .where(blocks.c.part == "modules")
        )
        found = self.connection.execute(query).all()
        found = sorted(found, key=lambda entry: abs(entry[0] - getattr(here, along)))
        nearest = sorted(map(tuple, found[: heatmaps.MAX_COLUMNS]))
        cells = [(at, read_block(self.connection, block, ModuleCells)) for at, block in nearest]
        drawn = heatmaps.heatmap(cells, axis, measure, phase)
        return replace(drawn, truncated=drawn.truncated or len(nearest) < len(found))

    def token_map(self) -> TokenMap:
        """Empty where no tokens were compared."""
        ours = (self.book.block_owner == self.record.id) & (blocks.c.part == "tokens")
        if self.connection.scalar(select(blocks.c.id).where(ours)) is None:
            return TokenMap([], [], [], [])
        return self._block("tokens", TokenCells).drawn()

    def _block(self, part: str, kind: type[_T]) -> _T:
        ours = (self.book.block_owner == self.record.id) & (blocks.c.part == part)
        block = self.connection.execute(select(blocks.c.id).where(ours)).scalar_one()
        return read_block(self.connection, block, kind)


@dataclass(frozen=True)
class SnapshotView:
    step: int
    rank: int
    micro_steps: int
    calls: int
    values: int


@dataclass(frozen=True)
class PairingView:
    step: int
    rank: int
    micro_steps: int
    worst: str


def snapshot_page(connection: Connection, run: int, window: Window) -> Page[SnapshotView]:
    return fetch_page(
        connection,
        Book.of_run(run).at(Position()),
        [snapshots.c.step, snapshots.c.rank],
        window,
        lambda row: SnapshotView(
            row.step, row.rank, row.micro_steps, row.call_count, row.slot_count
        ),
    )


def pairing_page(connection: Connection, analysis: int, window: Window) -> Page[PairingView]:
    query = Book.of_comparison(analysis).at(Position()).add_columns(snapshots.c.micro_steps)
    return fetch_page(
        connection,
        query.join(snapshots, snapshots.c.id == pairings.c.target_snapshot_id),
        [pairings.c.step, pairings.c.rank],
        window,
        lambda row: PairingView(row.step, row.rank, row.micro_steps, label(Status(row.worst))),
    )
