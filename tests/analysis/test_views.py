"""The array code behind the pages, against plain references."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probeboard.analysis.compare import compare_traces
from probeboard.analysis.diagnose import Status
from probeboard.analysis.views import slabs
from probeboard.analysis.views.nodes import leading
from probeboard.analysis.views.outline import outline_of_comparison
from probeboard.analysis.views.search import Searchable
from probeboard.analysis.views.tensor_grid import grid
from probeboard.analysis.views.tensor_summary import summarise
from probeboard.analysis.views.tree import Tree
from probeboard.readers import find_dump
from probeboard.trace import Frame
from tests.support.dumps import call, tensor, write_dump


@st.composite
def forests(draw):
    """Parents in any order, with a flag for `kept` and one for `open`."""
    order = draw(st.permutations(range(draw(st.integers(0, 25)))))
    parent = np.full(len(order), -1)
    for place, node in enumerate(order):
        parent[node] = draw(st.sampled_from([-1, *order[:place]]))
    flags = st.lists(st.booleans(), min_size=len(order), max_size=len(order))
    return parent, np.array(draw(flags), bool), np.array(draw(flags), bool)


def walk(parent, node, is_open):
    for child in np.flatnonzero(parent == node):
        yield child
        if is_open[child]:
            yield from walk(parent, child, is_open)


@given(forests())
def test_a_tree_lists_what_a_walk_would(forest):
    parent, marked, is_open = forest
    tree, everything = Tree.of(parent), np.ones(len(parent), bool)
    holds = [marked[[node, *walk(parent, node, everything)]].any() for node in range(len(parent))]
    assert tree.holds(marked).tolist() == tree.largest_inside(marked).tolist() == holds
    expected = [node for node in walk(parent, -1, is_open) if holds[node]]
    assert tree.listing(tree.holds(marked), is_open).tolist() == expected


@given(st.lists(st.sampled_from([-np.inf, -1.0, 0.0, 0.5, 3.0]), max_size=30), st.integers(0, 35))
def test_a_partial_sort_begins_as_a_whole_one(keys, needed):
    order = leading(np.array(keys), needed).tolist()
    assert order[:needed] == np.argsort(keys, kind="stable")[:needed].tolist()
    assert sorted(order) == list(range(len(keys)))


@pytest.fixture
def pair(monkeypatch):
    """Many slabs, whose edges fall inside bins."""
    monkeypatch.setattr(slabs, "_SLAB_ELEMENTS", 700)
    random = np.random.default_rng(0)
    golden = random.normal(size=(3, 130, 259)).astype(np.float32)
    return [golden.astype(ml_dtypes.bfloat16), golden]


def whole(array):
    return [range(length) for length in array.shape]


@pytest.mark.parametrize(("y", "x"), [(1, 2), (2, 0)])
def test_a_cell_is_the_largest_difference_behind_it(pair, y, x):
    window = [range(1, 3), range(5, 130), range(259)]
    drawn = grid(pair, window, y, x)
    difference = np.abs(pair[0].astype(np.float64) - pair[1])[1:, 5:]
    plane = np.moveaxis(difference, (y, x), (0, 1)).max(axis=2)
    down, across = drawn.rows.width, drawn.columns.width
    assert drawn.sizes == [
        [plane[i : i + down, j : j + across].max() for j in range(0, plane.shape[1], across)]
        for i in range(0, plane.shape[0], down)
    ]


def test_a_close_up_names_the_worst_element_along_the_hidden_axes(pair):
    pair[0][2, 7, 9] = 100
    element = grid(pair, [range(3), range(5, 10), range(8, 12)], 1, 2).elements[2][1]
    assert (element.index, element.values) == ([2, 7, 9], [100, pair[1][2, 7, 9]])


def test_the_summary_agrees_with_numpy(pair):
    summary = summarise(pair)
    ours, theirs = (side.astype(np.float64) for side in pair)
    by_token = np.linalg.norm(ours - theirs, axis=(0, 2)) / np.linalg.norm(theirs, axis=(0, 2))
    assert summary.axes[1].error == pytest.approx(by_token)
    largest = np.sort(np.abs(ours - theirs), axis=None)[::-1]
    assert [element.size for element in summary.worst] == largest[:20].tolist()
    assert [sum(counts) for counts in summary.histogram.counts] == [ours.size] * 2


def test_flaws_on_one_side_stand_out_and_shared_ones_and_masks_do_not():
    golden = np.ones((4, 6), np.float32)
    golden[0, :3] = np.nan, -np.inf, np.finfo(np.float32).min
    target = golden.astype(ml_dtypes.bfloat16)
    target[0, 2] = ml_dtypes.finfo(ml_dtypes.bfloat16).min
    target[2, 4], target[3, 5] = np.nan, np.inf
    sizes = grid([target, golden], whole(golden), 0, 1).sizes
    assert [size for row in sizes for size in row if size] == ["NaN", "Infinity"]
    summary = summarise([target, golden])
    assert [element.index for element in summary.worst] == [[2, 4], [3, 5]]
    assert (summary.flaws[0].nan, summary.flaws[0].first) == (2, [[0, 0], [2, 4], [3, 5]])
    assert summary.axes[0].nonfinite == [1, 0, 1, 1]
    assert summary.axes[0].error == [0, 0, 0, 0]


@pytest.mark.parametrize(
    "values", [[0.0], [np.nan], [7, 7], [True, False], [1e308, -1e307], [1e-320, 2e-320]]
)
def test_any_values_have_a_histogram(values):
    array = np.array([values])
    assert sum(summarise([array]).histogram.counts[0]) == np.isfinite(array).sum()


def test_a_call_whose_result_could_not_be_compared_is_not_shown_as_equal(tmp_path):
    bare = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2]}
    records = {
        "Torch.tanh.0.forward": call([tensor([1, 2])], tensor([3, 4])),
        "Torch.tanh.1.forward": call([tensor([3, 4])], bare),
    }
    trace = find_dump(write_dump(tmp_path, records)).snapshots[0].read()
    outline = outline_of_comparison(compare_traces(trace, trace))
    assert outline.status.tolist() == [Status.EQUAL, Status.UNCHECKED]


@pytest.mark.parametrize(
    ("file", "is_library"),
    [
        ("/usr/lib/python3.11/contextlib.py", True),
        ("<frozen runpy>", True),
        ("/env/lib/python3.11/site-packages/torch/nn/modules/linear.py", True),
        ("/env/lib/python3.11/site-packages/transformers/modeling_llama.py", False),
        ("/home/ada/lib/train.py", False),
    ],
)
def test_which_frames_are_the_users(file, is_library):
    assert Frame(file, 1, "forward", "").is_library is is_library


@pytest.mark.parametrize("needle", ["LAYER", "r25", "layer599", "5\0", "9layer", "none"])
def test_a_search_finds_what_a_loop_would(needle):
    texts = [f"Layer{number}" for number in range(600)]
    expected = [needle.lower() in text.lower() for text in texts]
    assert Searchable(texts).containing(needle).tolist() == expected
