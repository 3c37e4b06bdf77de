"""Starts the program, waits for it, and says what was recorded."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

from probeboard.collector.errors import OptionError
from probeboard.collector.launch import flags
from probeboard.collector.launch.plan import FINISHED, IDLE, TRAINS, VARIABLE, Claim, Plan
from probeboard.collector.notices import Notices
from probeboard.collector.run import Destination, Process, Run, read_object, start_files
from probeboard.core import capture, history, presence

_STARTUP = str(Path(__file__).with_name("startup"))
_AS_MSPROBE = "PROBEBOARD_AS_MSPROBE"
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_FORWARDED = (*_FROM_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_NO_MODEL = (
    "no model was found, so nothing was recorded. A model is a torch Module or a MindSpore Cell "
    "with weights, which is called outside compiled code, in Python 3.9 or later without -I, -E "
    "or -S."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (--out DIR [options] | --as-msprobe) -- COMMAND..."
    parser.add_argument("--out", metavar="DIR", help="The folder to record into.")
    parser.add_argument(
        "--monitor", action="store_true", help="Monitor the training, in place of capturing it."
    )
    parser.add_argument(
        "--as-msprobe", action="store_true", help="Have `import msprobe` give our drop-in."
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="The program and its arguments.")
    flags.add_flags(parser)


def main(arguments: argparse.Namespace) -> int:
    """Return the program's exit status, or die of the signal that it died of."""
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise OptionError("Give the program after --, as in: run --out DIR -- python train.py")
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, (_STARTUP, os.environ.get("PYTHONPATH")))),
        "PROBEBOARD_STARTUP": _STARTUP,
        **({_AS_MSPROBE: "1"} if arguments.as_msprobe else {}),
    }
    if arguments.out is not None:
        status = _record(arguments, command, variables)
    elif arguments.as_msprobe and not (arguments.monitor or flags.given_flags(arguments)):
        status = _run(command, variables)
    else:
        raise OptionError("--out is missing. It takes the folder to record into.")
    return status if status >= 0 else _die_of(-status)


def _record(arguments: argparse.Namespace, command: list[str], variables: dict[str, str]) -> int:
    options = flags.keywords_from(arguments, arguments.monitor)
    out = Destination.checked(arguments.out, options.get("server")).folder
    try:
        out.mkdir(parents=True, exist_ok=True)
        notes = tempfile.mkdtemp(prefix="._run-", dir=out)  # readers and uploads pass it over
    except OSError as error:
        raise OptionError(f"{arguments.out} cannot be written ({error.strerror}).") from None
    plan = Plan(str(out), notes, arguments.monitor, options)
    earlier = {path: header for path, _, header in start_files(out)}
    try:
        status = _run(command, {**variables, VARIABLE: plan.encode()})
        Notices().attempt(_conclude, plan, earlier, status)
    finally:
        shutil.rmtree(notes, ignore_errors=True)
    return status


# The program's process


def _run(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """Return its exit status, or the negative of the signal that it died of."""
    try:
        program = subprocess.Popen(command, env={**os.environ, **variables}, close_fds=False)
    except OSError as error:
        hint = f" Try: python {command[0]}" if command[0].endswith(".py") else ""
        raise OptionError(f"{command[0]} cannot be run ({error.strerror}).{hint}") from None

    def forward(number: int, _: object) -> None:
        # The terminal has sent it to the program too, and a second would cut its clean-up short.
        if not (signal.Signals(number).name in _FROM_KEYBOARD and _is_in_foreground()):
            program.send_signal(number)

    with ExitStack() as undo:
        for number in (getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)):
            undo.callback(signal.signal, number, signal.signal(number, forward))
        return program.wait()


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with Path("/dev/tty").open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _die_of(number: int) -> int:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the program's
    with suppress(OSError):  # SIGKILL takes no handler
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number  # a container's first process cannot kill itself


# What the program left


def _conclude(plan: Plan, earlier: Mapping[Path, object], status: int) -> None:
    kind, noun = (history.KIND, "monitored run") if plan.monitors else (capture.KIND, "capture")
    if not (plan.monitors and plan.options.get("first_step")):  # that one is carried on
        _set_stale_ranks_aside(Path(plan.out), kind, earlier)
    runs = plan.claims()
    for claim in chain.from_iterable(runs):
        _settle_end(claim, kind, status)
    if runs:
        _put_the_main_run_first(runs)
        _say(f"the {noun} is in {plan.out}.")
    elif not plan.has_own_capture:
        _say(_NO_MODEL if not plan.monitors else "no model was trained, so nothing was monitored.")
    for claims in runs[1:]:
        _say(f"the program ran a model in another process too. That is in {claims[0].folder}.")


def _set_stale_ranks_aside(out: Path, kind: str, earlier: Mapping[Path, object]) -> None:
    """A rank that never began has not moved its earlier files, which would pass for this run's."""
    for path, rank, header in start_files(out):
        is_stale = earlier.get(path) == header and not presence.is_running(path)
        if is_stale and header.get("kind", kind) == kind:
            run = Run(kind, Destination(out), Process(rank, None), Notices())
            run.set_earlier_run_aside(is_resumed=False)


def _settle_end(claim: Claim, kind: str, status: int) -> None:
    """A process cannot tell `sys.exit(1)` from a good end, nor write one if its engine kills it."""
    starts = start_files(claim.folder, claim.rank)
    start = next((path for path, _, header in starts if header.get("kind") == kind), None)
    if start is None or claim.has(FINISHED):
        return
    end = start.with_name(capture.end_file(start.name))
    if status and (ending := read_object(end)) and not ending.get("died"):
        end.write_text(json.dumps({**ending, "died": "SystemExit"}, indent=1))
    was_killed = not (end.exists() or presence.is_running(start))
    if was_killed and not status and (ending := json.loads(claim.details(IDLE) or "null")):
        last = claim.folder / capture.step_folder(range(*ending["steps"][-1])[-1], claim.rank)
        with (last / capture.CALLS_FILE).open("ab") as calls:
            calls.write(capture.Chunk(capture.END, {}).encode())
        end.write_text(json.dumps(ending, indent=1))


def _put_the_main_run_first(runs: Sequence[Sequence[Claim]]) -> None:
    """That is the one which trains, or else has the most ranks: not a check that came before it."""
    main = max(runs, key=lambda claims: (claims[0].has(TRAINS), len(claims)))
    if main is not runs[0]:
        out, other = runs[0][0].folder, main[0].folder
        waiting = other.rename(main[0].file.with_name("waiting"))
        other.mkdir()
        for source, target in ((out, other), (waiting, out)):
            for path in [*source.glob(capture.RUN_FOLDER), *source.glob("step[0-9]*")]:
                path.rename(target / path.name)


def _say(text: str) -> None:
    print(f"Probeboard: {text}", file=sys.stderr, flush=True)
