"""What an upload says that it will send."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from probeboard.core.errors import InputError
from probeboard.core.packs import CRC32, SHA256, crc32_stamp, sha256_stamp
from probeboard.core.paths import relative_parts

_MAX_PATH_BYTES = 2048  # with the data folder before it, a path must stay within PATH_MAX


@dataclass(frozen=True)
class ManifestFile:
    path: str
    size: int
    stamp: str = ""  # anything that changes when the content does

    @property
    def is_hashed(self) -> bool:
        """Whether the stamp identifies the content."""
        return self.stamp.startswith(SHA256)

    def agrees_with(self, content: Iterable[bytes]) -> bool:
        """True for a stamp of the client's own making, which cannot be checked."""
        if self.stamp.startswith(CRC32):
            return crc32_stamp(content) == self.stamp
        return not self.is_hashed or sha256_stamp(content) == self.stamp

    def below(self, folder: Path) -> Path:
        return folder.joinpath(*relative_parts(self.path))


@dataclass(frozen=True)
class Manifest:
    name: str
    label: str  # the name of the folder or file that the user chose
    files: Sequence[ManifestFile]
    project: str | None = None
    key: str | None = None  # uploads with one key add to one growing run
    starts: Sequence[int] = ()  # by file, the offset up to which its run needs nothing

    @property
    def id(self) -> str:
        """The same files under the same name are the same upload, which is how one resumes."""
        return hashlib.sha256(self.to_json().encode()).hexdigest()[:32]

    @property
    def owner(self) -> str:
        """What its run is found by. Without a key, only once every file is hashed."""
        if self.key:
            return f"key {self.key}"
        in_order = sorted(self.files, key=lambda file: file.path)  # clients list them as they like
        return replace(self, files=in_order, starts=()).id

    @property
    def size(self) -> int:
        """The bytes to send."""
        return sum(file.size for file in self.files) - sum(self.starts)

    def start(self, file: int) -> int:
        return self.starts[file] if self.starts else 0

    def is_held(self, file: int) -> bool:
        return 0 < self.start(file) == self.files[file].size

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @staticmethod
    def from_json(text: str) -> "Manifest":
        fields = json.loads(text)
        return Manifest(**{**fields, "files": [ManifestFile(**one) for one in fields["files"]]})

    def check(self) -> None:
        files: set[tuple[str, ...]] = set()
        folders: set[tuple[str, ...]] = {()}
        for file in self.files:
            try:
                parts = relative_parts(file.path)
            except ValueError as error:
                raise InputError(ascii(file.path), str(error)) from None
            above = [parts[:depth] for depth in range(1, len(parts))]
            if parts in files or parts in folders or not files.isdisjoint(above):
                raise InputError(
                    ascii(file.path), "the manifest lists it twice, or as a folder too"
                )
            if file.size < 0:
                raise InputError(ascii(file.path), "its size is negative")
            if len(file.path.encode(errors="replace")) > _MAX_PATH_BYTES:
                raise InputError(ascii(file.path), f"the path is over {_MAX_PATH_BYTES:,} bytes")
            files.add(parts)
            folders.update(above)
