"""Large statistics dumps, grown from a real pair: a two-layer Llama in bf16 and in fp32."""

import json
import re
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks.harness import WORK, Cost, measure

SEED = Path(__file__).parents[1] / "tests" / "data" / "corpus" / "pt26-stats-mix.tar.xz"
ROWS_PER_COPY = 786

_OPERATOR = re.compile(r"\.(\d+)\.(forward|backward)$")
_PARSE = """
import gc, json, pathlib, sys
gc.disable()
for dump in sys.argv[1:]:
    for path in pathlib.Path(dump).parent.glob("*.json"):
        json.loads(path.read_bytes())
"""


def grown_pair(rows: int) -> tuple[Path, Path]:
    """The target's and the golden run's dump.json. Each copy of the model has its own names."""
    copies = round(rows / ROWS_PER_COPY)
    root = WORK / f"statistics-{copies}"
    target, golden = (root / side / "step0" / "rank0" for side in ("target", "golden"))
    if not (golden / "dump.json").exists():
        shutil.unpack_archive(SEED, root / "seed")
        for side, folder in (("target", target), ("golden", golden)):
            _grow(next(root.glob(f"seed/*/{side}/step0/*")), folder, copies)
    return target / "dump.json", golden / "dump.json"


def parsing_cost(*dumps: Path) -> Cost:
    """Of a process that only parses the dumps' JSON files, with the standard library."""
    return measure([sys.executable, "-c", _PARSE, *dumps], repeats=2)


def _grow(seed: Path, folder: Path, copies: int) -> None:
    dump, stacks, construct = (
        json.loads((seed / f"{name}.json").read_text()) for name in ("dump", "stack", "construct")
    )
    renamers = [partial(_rename, copy) for copy in range(copies)]
    grown = {
        "stack": {
            key: [[rename(name) for rename in renamers for name in names], frames]
            for key, (names, frames) in stacks.items()
        },
        "construct": {
            rename(name): parent and rename(parent)
            for rename in renamers
            for name, parent in construct.items()
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in grown.items():
        (folder / f"{name}.json").write_text(json.dumps(content, indent=1))
    # Indenting is slow, so each record is laid out once.
    records = {
        name: json.dumps(record, indent=1).replace("\n", "\n  ")
        for name, record in dump["data"].items()
    }
    members = (
        f'  "{rename(name)}": {text}' for rename in renamers for name, text in records.items()
    )
    head, _, tail = json.dumps({**dump, "data": {}}, indent=1).rpartition("{}")
    (folder / "dump.json").write_text("\n".join([head + "{", ",\n".join(members), " }" + tail]))


def _rename(copy: int, name: str) -> str:
    if name.startswith("Module."):
        return f"Module.copies.{copy}.{name.removeprefix('Module.')}"
    return _OPERATOR.sub(lambda found: f".{int(found[1]) + 100 * copy}.{found[2]}", name)
