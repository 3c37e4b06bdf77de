"""A large trace is parsed once for its import and for the analyses that follow."""

import os

import pytest

from probeboard.core.errors import InputError
from probeboard.store import Store, housekeeping, parsed
from tests.support.dumps import call, tensor, write_dump


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """A store, a run that its import has read, and that run's file with its records wiped."""
    monkeypatch.setattr(parsed, "KEPT_FROM_BYTES", 0)
    write_dump(tmp_path / "run", {"Torch.tanh.0.forward": call([tensor(2.0)], tensor(1.0))})
    store = Store(tmp_path / "data")
    run = store.add_in_place("run", tmp_path / "run")
    store.files.parsed.keeping(run, store.open_arrived(run).snapshots[0]).read()
    (file,) = (tmp_path / "run").rglob("dump.json")
    file.write_text("{}".ljust(file.stat().st_size))
    return store, run, file


def read(store, run):
    return store.open_dump(run).snapshots[0].read()


def kept(store):
    return list(store.files.root.glob("scratch/*/parsed/*"))


def test_an_analysis_takes_the_trace_that_the_import_parsed(imported):
    store, run, _ = imported
    housekeeping.sweep(store)
    assert read(store, run).calls.name == ["Torch.tanh.0.forward"]


def test_a_file_of_another_size_is_parsed_again(imported):
    store, run, file = imported
    file.write_text("{}")
    with pytest.raises(InputError, match="not an msprobe dump"):
        read(store, run)


def test_an_old_trace_is_swept(imported):
    store, run, _ = imported
    os.utime(*kept(store), (0, 0))
    housekeeping.sweep(store)
    with pytest.raises(InputError, match="not an msprobe dump"):
        read(store, run)


def test_a_trace_goes_with_its_run(imported):
    store, run, _ = imported
    assert kept(store)
    store.delete_run(run)
    assert not kept(store)
