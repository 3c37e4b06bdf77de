"""Each corpus case gets the answer that was planted in it."""

import pytest

from tests.support.cli import result_of

FC1_WEIGHT = ("blocks.1.mlp.fc1", "Functional.linear.6.forward", "parameter")
LAYER_NORM = ("encoder.norm", "Primitive.layer_norm.LayerNorm.0.forward")
FAULTS = {
    "pt26-md5": ("model.layers.1.mlp.up_proj", "Functional.linear.12.forward", "parameter"),
    "pt26-l0": ("model.layers.1.post_attention_layernorm",),
    "pt26-l1": (None, "Tensor.__mul__.20.forward", "argument"),
    "pt26-structure": ("model.layers.2",),
    "pt26-fp16-overflow": ("blocks.1.mlp.fc2", "Functional.linear.7.forward", "nonfinite"),
    "pt8-stats": FC1_WEIGHT,
    "pt1-stats": FC1_WEIGHT,
    "pt1-tensor": FC1_WEIGHT,
    "ms26-stats": LAYER_NORM,
    "ms26-tensor": LAYER_NORM,
}
HEALTHY = [
    ("pt26-stats-mix/target", "pt26-stats-mix/golden", {"noise"}),
    ("pt26-stats-mix/golden", "pt26-stats-mix/target", {"noise"}),
    ("pt26-tensor-mix/target", "pt26-tensor-mix/golden", {"noise"}),
    ("pt8-tensor/target", "pt8-tensor/golden", {"noise"}),
    ("pt26-recompute/target", "pt26-recompute/golden", {"identical"}),
    ("pt26-recompute/target-nonreentrant", "pt26-recompute/golden", {"identical"}),
    ("pt8-stats/golden/step0", "pt8-stats/golden-26.2/step0", {"identical"}),
    ("pt8-stats/golden-recompute/step0", "pt8-stats/golden/step0", {"identical"}),
    ("pt26-dist-diff/target/step0", "pt26-dist-diff/golden/step0", {"identical"}),
    ("pt1-values/golden", "pt26-values/golden", {"identical", "noise"}),
    ("pt8-values/golden", "pt26-values/golden", {"identical", "noise"}),
    ("pt26-values/golden-tensor", "pt26-values/golden", {"identical"}),
    ("pt26-values/precision-high", "pt26-values/golden", {"identical", "noise"}),
    ("pt26-values/xor", "pt26-values/xor", {"identical"}),
]


def compare(corpus, case):
    return result_of("compare", corpus(case) / "target", corpus(case) / "golden")


@pytest.mark.parametrize(("case", "expected"), FAULTS.items())
def test_the_planted_fault_comes_first(corpus, case, expected):
    result = compare(corpus, case)
    first = result["suspects"][0]
    assert result["verdict"] == "diverged"
    assert (first["module"], first["call"], first["kind"])[: len(expected)] == expected


@pytest.mark.parametrize(("target", "golden", "verdicts"), HEALTHY)
def test_a_healthy_pair_has_no_suspect(corpus, target, golden, verdicts):
    paths = [corpus(path.partition("/")[0]).parent / path for path in (target, golden)]
    result = result_of("compare", *paths)
    assert result["suspects"] == []
    assert result["verdict"] in verdicts


def test_an_extra_call_is_counted_on_its_side(corpus):
    counts = compare(corpus, "pt26-l1")["counts"]
    assert counts["target_only"] >= 3
    assert counts["golden_only"] == 0


def test_a_saved_value(corpus):
    assert compare(corpus, "pt26-debug")["suspects"][0]["slot"] == "batch.0.debug.logits"


def test_other_data_in_one_micro_step(corpus):
    first = compare(corpus, "pt26-megatron")["suspects"][0]
    assert first["slot"] == "Functional.embedding.2.forward.input.0"
    assert (first["micro_step"], first["kind"]) == (2, "input")


def test_the_rank_of_origin_is_the_only_suspect(corpus):
    suspects = compare(corpus, "pt26-dist-diff")["suspects"]
    found = [(one["step"], one["rank"], one["call"]) for one in suspects]
    assert found == [(1, 3, "Tensor.__mul__.0.forward")]


def test_a_swap_shows_only_with_tensors(corpus):
    folder = corpus("pt26-values")

    def slots(suffix):
        result = result_of("compare", folder / f"target{suffix}", folder / f"golden{suffix}")
        return {suspect["slot"] for suspect in result["suspects"]}

    assert len(slots("")) == 1
    assert slots("-tensor") - slots("") == {"Module.layout_in.Take.forward.0.input.4"}


def test_equal_structures_prove_nothing_about_values(corpus):
    golden = corpus("pt26-structure") / "golden"
    assert result_of("compare", golden, golden)["verdict"] == "inconclusive"


def test_unrelated_dumps_never_pass(corpus):
    result = result_of("compare", corpus("ms26-stats") / "golden", corpus("pt26-l0") / "golden")
    assert result["verdict"] in ("inconclusive", "diverged")
