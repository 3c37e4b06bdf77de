"""Ascend's binary kernel dumps. Only the vendor's converter can read them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from probeboard.core.errors import InputError
from probeboard.readers.graph.values import KERNEL, read_mapping
from probeboard.readers.places import Place
from probeboard.readers.text import printable

CONVERTED = "converted"
CONVERTER_VARIABLE = "PROBEBOARD_MSACCUCMP"

_USUAL_CONVERTER = "/usr/local/Ascend/ascend-toolkit/latest/tools/operator_cmp/compare/msaccucmp.py"
_BINARY = re.compile(rf"{KERNEL}|exception_info(\.\d+){{3}}")
_TIME = re.compile(r"\.\d{13,}(\.|$)")


def convert(listing: list[tuple[Place, list[str]]]) -> list[tuple[Place, list[str]]]:
    """Convert the folders of binaries that nobody has yet, and list what that made."""
    pending = [folder for folder, names in listing if _needs_converting(folder, names)]
    converter = os.environ.get(CONVERTER_VARIABLE)
    if pending and not converter:
        first = pending[0].label
        command = ["python3", *_arguments(_USUAL_CONVERTER, first, f"{first}/{CONVERTED}")]
        others = f", and the same for {len(pending) - 1:,} more folders" if pending[1:] else ""
        raise InputError(
            first,
            "it holds Ascend's binary kernel dumps, which need CANN's converter. Set "
            f"{CONVERTER_VARIABLE} to its msaccucmp.py, or run `{shlex.join(command)}`{others}",
        )
    for folder in pending:
        _run_converter(Path(converter or ""), folder)
    return [(folder / CONVERTED, (folder / CONVERTED).entries()[1]) for folder in pending]


def _needs_converting(folder: Place, names: list[str]) -> bool:
    if (folder.path / CONVERTED).is_dir() or any(name.endswith(".npy") for name in names):
        return False
    real_names = read_mapping(folder) if any(map(str.isdigit, names)) else {}
    spelt_out = (real_names.get(name, name) for name in names)
    return any(_TIME.search(name) and _BINARY.fullmatch(name) for name in spelt_out)


def _arguments(converter: object, source: object, destination: object) -> list[str]:
    return [str(converter), "convert", "-d", str(source), "-out", str(destination)]


def _run_converter(converter: Path, folder: Place) -> None:
    """The result takes its place only when whole, so that a failed run is tried again."""
    if not converter.is_file():
        raise InputError(converter, f"there is no such file, but {CONVERTER_VARIABLE} names it")
    python = [sys.executable] if converter.suffix in (".py", ".pyc") else []
    with folder.reading() as path, TemporaryDirectory(prefix="._converting-", dir=path) as scratch:
        output = Path(scratch, CONVERTED).absolute()
        output.mkdir(mode=0o750)
        command = [*python, *_arguments(converter.absolute(), path.absolute(), output)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode or not any(output.glob("*.npy")):
            said = (done.stderr or done.stdout).strip().rpartition("\n")[2]
            raise InputError(folder, f"{converter.name} did not convert it ({printable(said)})")
        output.rename(path / CONVERTED)
