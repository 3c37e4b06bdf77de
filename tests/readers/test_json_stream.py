import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probeboard.core.errors import InputError
from probeboard.readers.json_stream import CutOffError, JsonStream
from probeboard.readers.places import Place

LEAVES = st.none() | st.integers(-(2**63), 2**63) | st.floats() | st.text('a"\\,\n}中', max_size=5)
KEYS = st.text('ab",\n', max_size=4)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=6
)


@given(st.dictionaries(KEYS, VALUES), st.sampled_from([None, 0, 1, "\t"]), st.floats(0, 1.5))
def test_a_stream_gives_the_whole_members_before_the_cut(members, indent, share):
    text = json.dumps(members, indent=indent, ensure_ascii=False).encode()
    kept = text[: max(1, int(len(text) * share))]
    read, is_cut = [], False
    try:
        for member in JsonStream(io.BytesIO(kept), Place(Path(), "x.json")).items():
            read.append(member)
    except CutOffError:
        is_cut = True
    assert is_cut == (kept != text)
    assert repr(read) == repr(list(members.items())[: len(read) if is_cut else None])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_fault_far_into_a_file_is_placed(encoding):
    lines = ["{", *(f' "中{n}": {n},' for n in range(60_000)), ' "a" 1', "}"]
    file = io.BytesIO("\n".join(lines).encode(encoding))
    with pytest.raises(InputError, match="at line 60002: expected ':'"):
        list(JsonStream(file, Place(Path(), "x.json")).items())
