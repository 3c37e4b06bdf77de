from hypothesis import given
from hypothesis import strategies as st

from probeboard.analysis.align import align
from probeboard.readers import find_dump
from tests.support.cli import result_of
from tests.support.dumps import call, number, tensor, write_dump

OPERATORS = st.lists(st.sampled_from(["add", "mul", "tanh", "linear"]), min_size=1, max_size=25)


def trace_of(folder, operators):
    records = {
        f"Torch.{name}.{operators[:place].count(name)}.forward": call([tensor([1])], tensor([1]))
        for place, name in enumerate(operators)
    }
    return find_dump(write_dump(folder, records)).snapshots[0].read()


@given(OPERATORS, OPERATORS)
def test_every_call_stands_once_and_pairs_keep_their_order(tmp_path_factory, ours, theirs):
    target, golden = (trace_of(tmp_path_factory.mktemp("dump"), side) for side in (ours, theirs))
    alignment = align(target, golden)
    nodes = list(zip(alignment.target_call, alignment.golden_call, strict=True))
    assert [left for left, _ in nodes if left >= 0] == list(range(len(ours)))
    assert [right for _, right in nodes if right >= 0] == list(range(len(theirs)))
    pairs = [{ours[left], theirs[right]} for left, right in nodes if min(left, right) >= 0]
    assert all(len(names) == 1 or names == {"linear", "add"} for names in pairs)  # fused, unfused


@given(OPERATORS, st.integers(0, 25))
def test_one_extra_call_leaves_the_rest_paired(tmp_path_factory, operators, place):
    longer = [*operators[:place], "mul", *operators[place:]]
    sides = (trace_of(tmp_path_factory.mktemp("dump"), side) for side in (longer, operators))
    alignment = align(*sides)
    assert (alignment.golden_call < 0).sum() == 1
    assert (alignment.target_call < 0).sum() == 0


def test_an_extra_call_that_changes_values_is_the_suspect(tmp_path):
    x, doubled = tensor([1, 2]), tensor([2, 4])
    golden = {"Tensor.sum.0.forward": call([x], tensor(3))}
    target = {
        "Tensor.__mul__.0.forward": call([x, number(2)], doubled),
        "Tensor.sum.0.forward": call([doubled], tensor(6)),
    }
    dumps = write_dump(tmp_path / "target", target), write_dump(tmp_path / "golden", golden)
    first = result_of("compare", *dumps)["suspects"][0]
    assert (first["call"], first["kind"]) == ("Tensor.__mul__.0.forward", "structure")


def test_steps_on_one_side_are_listed(tmp_path):
    records = {"Tensor.sum.0.forward": call([tensor([1, 2])], tensor(3))}
    for step in range(3):
        write_dump(tmp_path / "target", records, step)
    result = result_of("compare", tmp_path / "target", write_dump(tmp_path / "golden", records))
    assert result["verdict"] == "inconclusive"
    assert "lacks step 1 rank 0, step 2 rank 0" in result["warnings"][0]


def test_an_operators_gradients_pair_with_its_methods_though_they_differ(tmp_path):
    def dump(name, gradient):
        records = {
            f"{name}.forward": call([tensor([1, 2])], tensor([3, 4])),
            f"{name}.backward": {"input": [tensor([3, 4])], "output": [tensor(gradient)]},
        }
        return write_dump(tmp_path / name, records)

    result = result_of("compare", dump("Torch.mul.0", [6, 10]), dump("Tensor.mul.7", [5, 6]))
    assert result["suspects"][0]["slot"] == "Torch.mul.0.backward.output.0"
