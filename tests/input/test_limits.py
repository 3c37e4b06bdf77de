"""Input past a limit is refused by a process that has too little memory to take it in."""

import io
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest

from probeboard.core import capture
from probeboard.readers import limits
from tests.support.cli import error_of
from tests.support.dumps import call, tensor, write_dump

MEMORY_CAP = 1 << 30
_CAPPED = f"""
import resource
from probeboard.cli import main
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP}, {MEMORY_CAP}))
main()
"""


def zip_bomb(folder):
    archive = zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED)
    with archive:
        archive.writestr("dump.json", "{}")
        archive.filelist[0].file_size = 2 * MEMORY_CAP
    return folder / "a.zip", "unpacks to more than"


def endless_record(folder):
    with (folder / "dump.json").open("w") as file:
        file.write('{"data": {"Torch.add.0.forward": "' + "x" * (limits.MAX_RECORD_CHARS + 9))
        file.truncate(2 * MEMORY_CAP)
    return folder, "dump.json"


def record_of(item, megabytes):
    def make(folder):
        items = item * ((megabytes << 20) // len(item))
        record = f'{{"output": [{items} 0]}}'
        (folder / "dump.json").write_text(f'{{"data": {{"Torch.add.0.forward": {record}}}}}')
        return folder, "longer than 64 MiB"

    make.__name__ = f"record_of_{len(item)}_byte_items"
    return make


def deep_record(folder):
    nested = "[" * 100_000 + "]" * 100_000
    (folder / "dump.json").write_text(f'{{"data": {{"Torch.add.0.forward": {nested}}}}}')
    return folder, "dump.json"


def vast_tensor(folder):
    header = io.BytesIO()
    shape = (limits.MAX_TENSOR_ELEMENTS, 2)
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    (folder / "a.npy").write_bytes(header.getvalue())
    return folder / "a.npy", "a.npy"


def vast_memo(folder):
    with zipfile.ZipFile(folder / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", b"\x80\x02Nr" + struct.pack("<I", 50_000_000) + b".")
    return folder / "a.pt", "numbers an object 50000000"


def capture_bomb(folder):
    packed = zlib.compress(b'{"calls":[' + b"[]," * 30_000_000 + b"[]]}", 6)
    frame = struct.pack("<4sIII", capture.HEAD, len(packed), 0, zlib.crc32(packed))
    (folder / capture.CALLS_FILE).write_bytes(capture.MAGIC + frame + packed)
    return folder, capture.CALLS_FILE


@pytest.mark.parametrize(
    "make",
    [
        *(zip_bomb, endless_record, deep_record, vast_tensor, vast_memo, capture_bomb),
        record_of("[],", 70),
        record_of(f'"{"x" * 1000}",', 65),
    ],
)
def test_it_is_refused_and_named(make, tmp_path):
    path, message = make(tmp_path)
    outcome = subprocess.run(
        [sys.executable, "-c", _CAPPED, "compare", path, path, "--json"],
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in outcome.stderr
    assert outcome.returncode in (2, 3)
    assert message in (outcome.stderr or " ".join(json.loads(outcome.stdout)["warnings"]))


@pytest.mark.parametrize("flag", ["--mapping", "--rules", "--layout"])
@pytest.mark.parametrize(
    "text", ["[" * 2000 + "]" * 2000, "".join(f"{' ' * n}a:\n" for n in range(2000))], ids=len
)
def test_deeply_nested_yaml_is_refused_and_named(flag, text, tmp_path):
    dump = write_dump(tmp_path / "dump", {"Torch.add.0.forward": call([], tensor([1]))})
    (tmp_path / "deep.yaml").write_text(text)
    message = error_of("compare", dump, dump, flag, tmp_path / "deep.yaml")
    assert "deep.yaml" in message
    assert "nest" in message.rpartition("deep.yaml")[2]
