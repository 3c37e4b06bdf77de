import pytest

import probeboard
from tests.stacks.ranks import captures_of
from tests.stacks.results import assert_agrees, first_suspect


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return captures_of("conversion_runs", tmp_path_factory.mktemp("conversions"))


@pytest.mark.parametrize("name", ["sound", "sharded"])
def test_a_sound_conversion_trains_alike(runs, name):
    assert_agrees(runs / name, runs / "qwen", error=1e-4)
    assert_agrees(runs / "qwen", runs / name, error=1e-4)


def test_its_checkpoint_holds_the_same_weights(runs):
    result = probeboard.compare(runs / "sound.safetensors", runs / "qwen.safetensors")
    assert result.verdict == "identical"


@pytest.mark.parametrize(("prefix", "suffix"), [("", ""), ("sharded_", ""), ("", ".safetensors")])
@pytest.mark.parametrize(
    ("fault", "module", "says"),
    [
        ("groups", "self_attention.linear_qkv", "heads are grouped wrongly"),
        ("halves", "mlp.linear_fc1", "halves are swapped"),
    ],
)
def test_a_converters_fault_is_named(runs, fault, module, says, prefix, suffix):
    suspect = first_suspect(runs / f"{prefix}{fault}{suffix}", runs / f"qwen{suffix}")
    assert suspect.module == f"decoder.layers.1.{module}"
    assert says in suspect.reason


@pytest.mark.parametrize("name", ["scale", "sharded_scale"])
def test_a_fault_in_attention_is_not_the_converters(runs, name):
    suspect = first_suspect(runs / name, runs / "qwen")
    assert suspect.module == "decoder.layers.1.self_attention"
