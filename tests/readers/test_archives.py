import gzip
import io
import tarfile
import zipfile

import pytest

from probeboard.readers import archives, limits
from tests.support.cli import error_of, result_of
from tests.support.faults import write_steps


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("name", ["../up.json", "a/../../up.json", "..\\up.json", "C:/up.json"])
def test_a_member_cannot_leave_the_folder(tmp_path, name):
    message = error_of("overflow", write_zip(tmp_path / "run.zip", {name: "{}"}))
    assert "run.zip: refused" in message
    assert "outside the dump" in message


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_links_and_devices_are_refused(tmp_path, kind):
    member = tarfile.TarInfo("dump.json")
    member.type, member.linkname = kind, str(tmp_path / "elsewhere")
    with tarfile.open(tmp_path / "run.tar", "w") as archive:
        archive.addfile(member, io.BytesIO())
    assert "not a file" in error_of("overflow", tmp_path / "run.tar")


def test_expansion_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE", 1 << 20)
    archive = write_zip(tmp_path / "run.zip", {"dump.json": bytes(8 << 20)})
    assert "unpacks to more than" in error_of("overflow", archive)


def test_the_number_of_files_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILES", 3)
    archive = write_zip(tmp_path / "run.zip", dict.fromkeys("abcd", ""))
    assert "more than 3 files" in error_of("overflow", archive)


def test_a_cut_off_archive(tmp_path):
    archive = write_zip(tmp_path / "run.zip", {"dump.json": "{}"})
    archive.write_bytes(archive.read_bytes()[:40])
    assert "run.zip: it is not a readable" in error_of("overflow", archive)


def write_tar(path, folder, mode="w"):
    with tarfile.open(path, mode) as archive:
        archive.add(folder, "run")
    return path


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
@pytest.mark.parametrize("into_header", [0, 100])
def test_a_tar_cut_between_members(tmp_path, packed, into_header):
    path = write_tar(tmp_path / "run.tar", write_steps(tmp_path / "run"))
    with tarfile.open(path) as archive:
        cut = archive.getmember("run/step303").offset + into_header
    path.write_bytes(packed(path.read_bytes()[:cut]))
    message = error_of("compare", path, tmp_path / "run")
    assert "run.tar: it is not a readable" in message
    assert "cut off" in message


@pytest.mark.parametrize("filler", [b"x", b"\0"])
def test_a_tar_with_a_damaged_header(tmp_path, filler):
    path = write_tar(tmp_path / "run.tar", write_steps(tmp_path / "run"))
    with tarfile.open(path) as archive, path.open("r+b") as file:
        file.seek(archive.getmember("run/step303").offset)
        file.write(filler * tarfile.BLOCKSIZE)
    assert "damaged" in error_of("overflow", path)


def test_a_compressed_tar_is_held_to_its_checksum(tmp_path):
    path = write_tar(tmp_path / "run.tgz", write_steps(tmp_path / "run"), "w:gz")
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    assert "CRC check failed" in error_of("overflow", path)


@pytest.mark.parametrize(
    ("name", "mode", "stem"),
    [
        ("golden.tar (1).gz", "w:gz", "golden (1)"),
        ("golden.tar.xz.1", "w:xz", "golden.1"),
        ("golden.tarball", "w", "golden.tarball"),
        ("download", "w:bz2", "download"),
    ],
)
def test_an_archive_is_known_by_its_content(tmp_path, name, mode, stem):
    path = write_tar(tmp_path / name, write_steps(tmp_path / "run"), mode)
    assert result_of("compare", path, tmp_path / "run")["verdict"] == "identical"
    assert archives.stem(name) == stem


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_names_in_the_packers_own_encoding(tmp_path, encoding):
    name = "标杆/注意力.npy".encode(encoding)
    path = write_zip(tmp_path / "run.zip", {"x" * len(name): ""})
    path.write_bytes(path.read_bytes().replace(b"x" * len(name), name))
    archives.unpack(path, tmp_path, "run.zip")
    assert (tmp_path / "标杆/注意力.npy").is_file()
