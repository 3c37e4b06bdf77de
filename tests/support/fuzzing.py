"""What the seeded tests and tools/fuzz.py both feed with damaged input.

A target may refuse its input with a ProbeboardError. Anything else that it raises is a fault.
Checksums and containers are made good around the input, so that the damage gets past them.
"""

import json
import shutil
import zipfile
from contextlib import suppress
from dataclasses import asdict

from probeboard.analysis import overflow
from probeboard.analysis.registry import COMPARISON, Runs
from probeboard.core import capture
from probeboard.core.errors import ProbeboardError
from probeboard.core.packs import Piece, build_pack
from probeboard.jobs import local
from probeboard.readers import find_dump
from probeboard.readers.places import Place
from probeboard.readers.tensors import load_tensor
from probeboard.store.manifests import Manifest, ManifestFile
from probeboard.store.uploads import Uploads
from tests.support.corpus import Corpus
from tests.support.frozen import REVISIONS, thaw

_ODD_VALUES = (
    *(None, True, -1, 0, 2**31, 2**70, 1e308, 0.5, "", "x", "\0", "\ud800", "../x", "nan"),
    *([], [None], [-1], [[]], [2**40, 2**40], {}, {"type": "torch.Tensor"}),
)


class Target:
    seed: bytes

    def feed(self, data):
        with suppress(ProbeboardError):
            self.read(data)

    def mutate(self, data, random):
        """One value of a JSON text is swapped for an odd one. Other input has bytes changed."""
        with suppress(ValueError, RecursionError, IndexError):
            document = json.loads(data)
            holder, key = random.choice([*_places(document)])
            if random.random() < 0.15:
                del holder[key]
            else:
                holder[key] = random.choice(_ODD_VALUES)
            return json.dumps(document).encode()
        at = random.randrange(len(data) + 1)
        patch = random.choice([b"", b"\xff" * 4, b"\0", random.randbytes(1), data[at // 2 :][:8]])
        return data[:at] + patch + data[at + random.choice([0, len(patch), 1]) :]


class _Dump(Target):
    """Whatever is read goes on through both analyses, beside the undamaged dump."""

    def __init__(self, folder, source):
        self._folder = shutil.copytree(source, folder / "damaged" / "step0" / "rank0")
        self._golden = find_dump(source)

    def read(self, data):
        self.write(data)
        dump = find_dump(self._folder)
        overflow.conclude(dump, [overflow.scan_trace(one.read()) for one in dump.snapshots])
        result = local.run(COMPARISON, Runs(dump, self._golden), parallel=False)
        json.dumps(asdict(result), allow_nan=False, ensure_ascii=False).encode()


class DumpJson(_Dump):
    def __init__(self, folder):
        source = min(Corpus(folder)("pt26-values").rglob("dump.json"))
        super().__init__(folder, source.parent)
        self.seed = source.read_bytes()

    def write(self, data):
        (self._folder / "dump.json").write_bytes(data)


class Capture(_Dump):
    """The input is the JSON of every chunk, in a list."""

    def __init__(self, folder):
        source = min(thaw(REVISIONS[-1], folder)[0].rglob(capture.CALLS_FILE))
        super().__init__(folder, source.parent)
        with source.open("rb") as file:
            self._chunks = [*capture.read_chunks(file)]
        self.seed = json.dumps([chunk.fields for chunk in self._chunks]).encode()

    def write(self, data):
        try:
            pairs = zip(self._chunks, json.loads(data), strict=False)
            data = b"".join(chunk._replace(fields=fields).encode() for chunk, fields in pairs)
        except (ValueError, TypeError, RecursionError):
            pass
        (self._folder / capture.CALLS_FILE).write_bytes(capture.MAGIC + data)


class CaptureTables(Capture):
    """The input is the binary data of the first chunk of rows."""

    def __init__(self, folder):
        super().__init__(folder)
        self.seed = self._chunks[1].data

    def write(self, data):
        head, rows, *rest = self._chunks
        encoded = (chunk.encode() for chunk in (head, rows._replace(data=data), *rest))
        (self._folder / capture.CALLS_FILE).write_bytes(capture.MAGIC + b"".join(encoded))


class TorchFile(Target):
    def __init__(self, folder):
        self._source = min(Corpus(folder)("pt26-values").rglob("*.pt"))
        self._file = folder / "damaged.pt"
        self.seed = self._source.read_bytes()

    def read(self, data):
        self._file.write_bytes(data)
        tensor = load_tensor(Place(self._file, self._file.name), verify=True)
        tensor.flat[:1000].tobytes()


class TorchPickle(TorchFile):
    def __init__(self, folder):
        super().__init__(folder)
        with zipfile.ZipFile(self._source) as archive:
            self._members = {name: archive.read(name) for name in archive.namelist()}
        (self._pickle,) = (name for name in self._members if name.endswith("data.pkl"))
        self.seed = self._members[self._pickle]

    def read(self, data):
        with zipfile.ZipFile(self._file, "w") as archive:
            for name, content in {**self._members, self._pickle: data}.items():
                archive.writestr(name, content)
        super().read(self._file.read_bytes())


class Pack(Target):
    def __init__(self, folder):
        self._uploads = Uploads(folder)
        self._manifest = Manifest("a", "a", [ManifestFile("a", 9), ManifestFile("b/c", 4)])
        self._uploads.begin(self._manifest)
        pieces = [Piece(0, 0, 5), Piece(0, 5, 4), Piece(1, 0, 4)]
        self.seed = build_pack(pieces, [b"12345", b"6789", b"abcd"])

    def read(self, data):
        self._uploads.write_pack(self._manifest.id, data)
        for file in self._manifest.files:
            path = file.below(self._uploads.folder(self._manifest.id))
            assert not path.exists() or path.stat().st_size <= file.size


TARGETS = {
    kind.__name__: kind for kind in (DumpJson, Capture, CaptureTables, TorchFile, TorchPickle, Pack)
}


def _places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from _places(value[key])
