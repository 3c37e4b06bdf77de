"""The commit of the user's code."""

import subprocess
import sys

import pytest

from probeboard.collector import environment


@pytest.fixture
def commit_of(monkeypatch):
    def find(script):
        monkeypatch.setattr(sys.modules["__main__"], "__file__", str(script), raising=False)
        environment._commit.cache_clear()
        return environment.describe({}, None).get("code.commit")

    monkeypatch.delenv("PROBEBOARD_COMMIT", raising=False)
    yield find
    environment._commit.cache_clear()


def test_it_is_that_of_the_script_and_tells_of_edits(tmp_path, commit_of, monkeypatch):
    def git(*arguments):
        author = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        return subprocess.check_output(["git", *author, *arguments], cwd=tmp_path, text=True)

    (script := tmp_path / "train.py").write_text("")
    git("init", "--quiet")
    assert commit_of(script) is None
    git("add", "train.py")
    git("commit", "--quiet", "--no-gpg-sign", "--message", "Train")
    (tmp_path / "dump.json").write_text("")
    assert commit_of(script) == (head := git("rev-parse", "HEAD").strip())
    script.write_text("pass")
    assert commit_of(script) == f"{head}-dirty"
    monkeypatch.chdir(tmp_path)
    assert commit_of("/opt/site-packages/pytest/__main__.py") == f"{head}-dirty"
    monkeypatch.setenv("PATH", "")
    assert commit_of(script) is None
    monkeypatch.setenv("PROBEBOARD_COMMIT", "v1.2")
    assert commit_of(script) == "v1.2"
