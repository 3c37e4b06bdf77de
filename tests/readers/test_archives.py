import io
import tarfile
import zipfile

import pytest

from probeboard.readers import limits
from tests.support.cli import error_of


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
