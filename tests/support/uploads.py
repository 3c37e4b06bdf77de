"""The upload protocol by hand, and what a server keeps of it."""

from probeboard.core.packs import CHECKSUM_HEADER, build_pack, checksum
from probeboard.core.paths import files_below
from probeboard.store.files import DUMP_FOLDERS


def begin(server, label, sizes):
    files = [{"path": path, "size": size} for path, size in sizes.items()]
    return server.http.post("/api/v1/uploads", json={"label": label, "files": files})


def send(server, state, piece, data, crc=None):
    pack = build_pack([piece], [data])
    headers = {CHECKSUM_HEADER: crc or checksum(pack)}
    return server.http.put(f"/api/v1/uploads/{state['id']}/packs", content=pack, headers=headers)


def stored(server, run):
    """The files of the run's dump in the data folder, by name."""
    folders = (server.data / "runs" / str(run["id"]) / name for name in DUMP_FOLDERS)
    return {str(file.relative_to(one)): file for one in folders for file in files_below(one)}
