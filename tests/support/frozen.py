"""Data folders as each format version wrote them. tools/freeze_format.py makes one.

<revision>.tar.xz holds data/ (the database, and each run's capture or dump) and answers.json
(what the API said of it then).
"""

import json
import shutil
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "data" / "frozen"
REVISIONS = sorted(path.name.partition(".")[0] for path in FOLDER.glob("*.tar.xz"))

_LISTINGS = {
    "runs": ("snapshots", "slots"),
    "comparisons": ("snapshots", "nodes", "rows"),
    "overflow-analyses": (),
}


def thaw(revision, folder):
    shutil.unpack_archive(FOLDER / f"{revision}.tar.xz", folder)
    return folder / "data", json.loads((folder / "answers.json").read_text())


def answers_about(http, collection, subject):
    """What the API says of a run or an analysis, by path."""
    path = f"/api/v1/{collection}/{subject['id']}"
    paths = [path, *(f"{path}/{listing}?limit=2000" for listing in _LISTINGS[collection])]
    return {path: http.get(path).raise_for_status().json() for path in paths}


def assert_still_answers(http, answers):
    for path, answer in answers.items():
        assert _cut_to(http.get(path).json(), answer) == answer, path


def _cut_to(value, model):
    """Without the fields that a later release has added."""
    if isinstance(value, dict) and isinstance(model, dict):
        return {key: _cut_to(value[key], model[key]) for key in value.keys() & model.keys()}
    if isinstance(value, list) and isinstance(model, list) and len(value) == len(model):
        return [*map(_cut_to, value, model)]
    return value
