import io
import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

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
