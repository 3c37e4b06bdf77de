"""Records the calls of one step on one rank."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from probeboard.collector.errors import ExperimentError
from probeboard.collector.files import TensorFile
from probeboard.collector.notices import Notices
from probeboard.collector.options import Options
from probeboard.collector.recording import values
from probeboard.collector.recording.calls import (
    GRADIENTS,
    INPUT,
    OPERATOR,
    OUTPUT,
    PARAMETER,
    SAVED,
    Call,
    Names,
)
from probeboard.collector.recording.evidence import Evidence, Step, Trigger
from probeboard.collector.recording.selection import Selection
from probeboard.collector.recording.step_file import StepFile
from probeboard.collector.recording.tokens import Recorded, TokenRecorder
from probeboard.collector.recording.values import (
    ArrayReader,
    Constant,
    TensorReader,
    Traits,
    UnreadableError,
)
from probeboard.collector.run import Run
from probeboard.collector.summaries import HOST
from probeboard.core import capture
from probeboard.core.capture import NONE
from probeboard.core.masking import mask_key, mask_value
from probeboard.core.warnings import Notice

if TYPE_CHECKING:
    from probeboard.collector.experiments.substitution import Substitution

_Result = TypeVar("_Result")
_INFIX = {"input": ".input", "parameter": ".parameters", "output": ".output"}

Leaves = list[tuple[str, Any]]  # tensors, by key


class Recorder:
    """An adapter calls `begin`, `add` and `end`, from any thread, always within `observe`."""

    def __init__(
        self,
        run: Run,
        step: int,
        options: Options,
        reader: TensorReader,
        triggers: Sequence[Trigger] = (),
    ) -> None:
        folder = run.begin_step(step)
        self.paths = (folder / capture.CALLS_FILE, folder / run.tensors_name)
        self.options = options
        self.notices = Notices(run.notices)
        self.selection = Selection(options)
        self.rows = StepFile(self.paths[0], {**run.header, "step": step}, self.notices)
        self.call_count = 0
        self.seconds = 0.0
        self.last_slot = NONE
        self.substitution: Substitution | None = None  # in an experiment
        self._reader = reader
        self._names = Names(run.header["framework"])
        self._forms: dict[tuple[object, ...], int] = {}
        self._constants: dict[tuple[object, ...], int] = {}
        self._sources: dict[int, tuple[Callable[[], object], int, int]] = {}  # by a tensor's id
        self._parameter_slots: set[int] = set()
        self._tokens = TokenRecorder(self.rows, reader, options, self.notices)
        self._recorded: dict[str, Recorded] = {}  # of the values being added, by key
        self._origins: dict[int, int] = {}  # by a module's slot, the first that held its tensor
        self._evidence = Evidence(
            self.rows,
            TensorFile(self.paths[1], self.notices),
            "checksums" in run.header["content"],
            triggers,
        )
        for trigger in triggers:
            if not trigger.is_done:
                trigger.begin_step(Step(step, run.process.rank, self.notices, self._evidence.keep))

    @property
    def bytes_written(self) -> int:
        return self.rows.file.size + self._evidence.file.size

    def open(self) -> None:
        self.rows.open()

    def seal(self) -> None:
        started = perf_counter()
        if not self.call_count:
            self.notices.warn(Notice.NO_CALL_RECORDED(), gap=True)
        self._sources.clear()
        self._tokens.seal()
        self.rows.seal()
        self._evidence.file.close()
        self.seconds += perf_counter() - started

    def observe(self, action: Callable[..., _Result], *args: Any) -> _Result | None:
        """Run recording code: alone, timed, and with its failures turned into warnings."""
        with self.rows.lock:
            started = perf_counter()
            try:
                return action(*args)
            except ExperimentError:
                raise
            except Exception as error:  # noqa: BLE001
                self.notices.failed(error)
                return None
            finally:
                self.seconds += perf_counter() - started

    def begin(self, call: Call) -> Call:
        call.name = self._names.give(call)
        self.selection.judge(call)
        call.index = self.rows.add("calls", call.row())
        self.call_count += call.is_wanted
        return call

    def place(self, call: Call) -> None:
        """Fix its place in the causal order now, though its results are still to come."""
        if not call.is_placed:
            call.is_placed = True
            self.rows.add("order", call.index)

    def end(self, call: Call) -> None:
        self.place(call)
        self.selection.ended(call)
        self._evidence.ended(call)
        self.rows.hurry_if_full()

    def add(
        self,
        call: Call,
        role: str,
        items: Iterable[tuple[object, object]],
        aliases: Mapping[Any, str] | None = None,
    ) -> Leaves:
        """Give the call a slot for each leaf of each value. Return the leaves that are tensors.

        `aliases` gives the position that a keyword argument would have had.
        """
        leaves: Leaves = []
        owner = call if call.is_wanted and role in self.options.roles else None
        if has_tokens := self._tokens.wants(call):
            items, self._recorded = list(items), {}
        for key, value in items:
            alias = aliases.get(key) if aliases else None
            self._add_value(owner, role, str(key), alias, value, leaves, 0)
        if has_tokens and not self.selection.is_paused:
            self._tokens.add(call, role, items, leaves, self._recorded)
        return leaves

    def credit(self, tensor: object, slot: int, *, is_parameter: bool = False) -> None:
        """Make `slot` the source of the tensor, until something writes to it."""
        # torch cannot swap a parameter's data while a weak reference to it exists.
        reference = (lambda: tensor) if is_parameter else weakref.ref(tensor)
        self._sources[id(tensor)] = reference, self._reader.version(tensor), slot

    def credit_like(self, tensor: object, other: object) -> None:
        """Give the tensor the other's source, if it has one."""
        if (slot := self._source_of(other)) != NONE:
            self.credit(tensor, slot)

    def _source_of(self, tensor: object) -> int:
        known = self._sources.get(id(tensor))
        if known and known[0]() is tensor and known[1] == self._reader.version(tensor):
            return known[2]
        return NONE

    def _add_value(
        self,
        call: Call | None,
        role: str,
        key: str,
        alias: str | None,
        value: object,
        leaves: Leaves,
        depth: int,
    ) -> None:
        if isinstance(value, self._reader.tensor_types):
            leaves.append((key, value))
            if call is not None:
                self._add_tensor(call, role, key, alias, value, self._reader)
            return
        constant = values.as_constant(value) or self._reader.constant(value)
        members = None if constant or depth > values.MAX_DEPTH else values.members(value)
        if members is not None:
            for name, member in members:
                inner = f"{key}.{name}" if key else str(name)
                place = alias and f"{alias}.{name}"
                self._add_value(call, role, inner, place, member, leaves, depth + 1)
        elif call is not None and values.is_numeric_array(value):
            self._add_tensor(call, role, key, alias, value, values.NUMPY)
        elif call is not None:
            self._add_constant(call, role, key, alias, constant or values.OPAQUE)

    def _add_tensor(
        self,
        call: Call,
        role: str,
        key: str,
        alias: str | None,
        tensor: object,
        reader: ArrayReader,
    ) -> None:
        evidence = self._evidence
        traits = reader.traits(tensor)
        wants_bytes = call.keeps(role) or evidence.wants_every_tensor
        elements, summary = None, NONE
        try:
            if wants_bytes or self.options.statistics:
                elements = reader.elements(tensor, traits)
            if elements is not None and self.options.statistics:
                summary = self.rows.summaries.add(elements)
        except UnreadableError as error:
            self.notices.warn(Notice.VALUES_UNREAD(what=error))
        except Exception as error:  # noqa: BLE001
            self.notices.failed(error)
        source = self._source_of(tensor)
        if elements is not None and summary != NONE:
            evidence.digest(summary, elements, is_from_outside=source == NONE and role == INPUT)
        form = self._form(call, role, key, alias, traits)
        slot = self.last_slot = self.rows.add_slot(call.index, form, summary, source)
        if self.substitution is not None:
            call.slots[role, key] = slot
        if elements is not None and call.kind != OPERATOR:
            # A device's tensors get a summary each, so there it takes their source to tell.
            origin = self._origins.get(source, slot if source == NONE else source)
            self._origins[slot] = origin
            self._recorded[key] = slot, summary if elements.backend is HOST else (origin,)
        if role == PARAMETER:
            self._parameter_slots.add(slot)
        if role == PARAMETER or (role == OUTPUT and source not in self._parameter_slots):
            self.credit(tensor, slot, is_parameter=role == PARAMETER or bool(call.subject))
        if wants_bytes and elements is not None:
            evidence.take(call, slot, role, key, source, elements)

    def _add_constant(
        self, call: Call, role: str, key: str, alias: str | None, constant: Constant
    ) -> None:
        if constant.kind == "setting":
            constant = constant._replace(value=mask_value(key, str(constant.value)))
        number = self._constants.get(constant)
        if number is None:
            number = self._constants[constant] = self.rows.add("constants", constant.value)
        self.rows.add_slot(
            call.index, self._form(call, role, key, alias, constant[:2]), number, NONE
        )

    def _form(
        self, call: Call, role: str, key: str, alias: str | None, nature: tuple[Any, ...]
    ) -> int:
        """`nature` is a tensor's traits, or a constant's kind and type."""
        is_bare = call.kind in (GRADIENTS, SAVED)
        signature = (role, key, alias, is_bare, nature)
        form = self._forms.get(signature)
        if form is None:
            key, alias = mask_key(key), alias and mask_key(alias)
            suffix = ("" if is_bare else _INFIX[role]) + (f".{key}" if key else "")
            if isinstance(nature, Traits):
                sharding = nature.sharding and nature.sharding._asdict()
                fields = {"kind": "tensor", **nature._asdict(), "sharding": sharding}
            else:
                fields = {"kind": nature[0], "dtype": nature[1]}
            fields.update(role=role, key=key, suffix=suffix, alias=alias)
            row = {name: value for name, value in fields.items() if value is not None}
            form = self._forms[signature] = self.rows.add("forms", row)
        return form
