"""The client's half of the resumable upload: a manifest, packs of what is missing, a commit."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from probeboard.client.files import File
from probeboard.client.transport import ServerError, Transport
from probeboard.core.packs import CHECKSUM_HEADER, PACK_BYTES, Piece, build_pack, checksum

Progress = Callable[[int, int], None]  # bytes that the server has, bytes in all

_MAX_PIECES = 20_000
_SAMPLE_BYTES = 1 << 16
_ROUNDS = 4
_HASHING_THREADS = 4
_SLOWEST_BYTES_PER_SECOND = 20e6  # at which a server is still expected to verify and sync files
_OVERTAKEN = (404, 409)  # another client committed the same upload, or the server lost its place


def upload(
    transport: Transport,
    header: Mapping[str, object],
    files: Sequence[File],
    progress: Progress | None = None,
    *,
    live: bool | None = None,
) -> Any:
    """Send files and commit them. Returns the run, whose import has been queued.

    `header` is the manifest but for its files. Only a live upload gives `live`, which is whether
    more will follow.
    """
    if live is None:
        with ThreadPoolExecutor(_HASHING_THREADS) as pool:
            stamps = list(pool.map(File.stamp, files))
    else:
        stamps = [file.tail_stamp() for file in files]
    listed = [{"path": one.name, "size": one.size, "stamp": s} for one, s in zip(files, stamps)]
    verifying = sum(file.size for file in files) / _SLOWEST_BYTES_PER_SECOND
    post = partial(transport.request, "POST", repeatable=True, extra_seconds=verifying)
    rounds_left = _ROUNDS
    while True:
        state = post("/uploads", {**header, "files": listed})
        try:
            _send_missing(transport, state, files, progress)
            return post(f"/uploads/{state['id']}/commit", query={"live": bool(live)})
        except ServerError as error:
            rounds_left -= 1
            if error.status not in _OVERTAKEN or not rounds_left:
                raise
        except KeyboardInterrupt:
            with suppress(ServerError):
                transport.request("POST", f"/uploads/{state['id']}/pause")
            raise


def _send_missing(
    transport: Transport, state: Any, files: Sequence[File], progress: Progress | None
) -> None:
    total = sum(file.size for file in files)
    sent = total - sum(files[gap["file"]].size - gap["offset"] for gap in state["missing"])
    for pieces in _plan_packs(files, state["missing"]):
        _send_pack(transport, state["id"], files, pieces)
        sent += sum(piece.size for piece in pieces)
        if progress:
            progress(sent, total)


def _plan_packs(files: Sequence[File], gaps: list[dict[str, int]]) -> Iterator[list[Piece]]:
    pieces: list[Piece] = []
    room = PACK_BYTES
    for gap in gaps:
        index, offset = gap["file"], gap["offset"]
        while True:
            size = min(files[index].size - offset, room)
            pieces.append(Piece(index, offset, size))
            offset, room = offset + size, room - size
            if not room or len(pieces) == _MAX_PIECES:
                yield pieces
                pieces, room = [], PACK_BYTES
            if offset == files[index].size:
                break
    if pieces:
        yield pieces


def _send_pack(
    transport: Transport, upload: str, files: Sequence[File], pieces: list[Piece]
) -> None:
    pack = build_pack(pieces, [files[one.file].read(one.offset, one.size) for one in pieces])
    headers = {CHECKSUM_HEADER: checksum(pack)}
    if _shrinks(pack):
        pack, headers["Content-Encoding"] = gzip.compress(pack, compresslevel=1), "gzip"
    transport.request("PUT", f"/uploads/{upload}/packs", pack, headers=headers)


def _shrinks(pack: bytes) -> bool:
    """Records do, and tensors hardly."""
    sample = memoryview(pack)[len(pack) // 2 :][:_SAMPLE_BYTES]
    return len(zlib.compress(sample, 1)) < 0.7 * len(sample)
