"""PyTorch against MindSpore, on dumps that msprobe 26.2 wrote on a CPU.

`transformer` is a two-layer decoder and its port. The port has other names and nesting, calls the
key before the query, scales the query and not the scores, and adds its mask where PyTorch fills.
"""

import csv
import shutil

import pytest

from probeboard.analysis.align import align
from probeboard.analysis.options import CompareOptions, OptionFile
from probeboard.readers import find_dump
from tests.support.cli import result_of
from tests.support.corpus import ROOT, WHOLE


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("port")
    shutil.unpack_archive(ROOT / "tests/data/ports/transformer.tar.xz", folder)
    return folder / "transformer"


@pytest.mark.parametrize("level", ["", "-l1"])
def test_a_faithful_port_is_noise_either_way_round(transformer, level):
    dumps = transformer / f"faithful{level}", transformer / f"pytorch{level}"
    assert result_of("compare", *dumps)["verdict"] == "noise"
    assert result_of("compare", *reversed(dumps))["verdict"] == "noise"


@pytest.mark.parametrize(
    ("bug", "module"),
    [
        ("eps", "backbone.layers.0.layernorm1"),
        ("gelu", "backbone.layers.0.act"),
        ("scale", "backbone.layers.1.attention"),
        ("transposed", "backbone.layers.1.attention.value"),
    ],
)
def test_a_port_bug_is_named(transformer, bug, module):
    result = result_of("compare", transformer / bug, transformer / "pytorch")
    assert result["suspects"][0]["module"] == module


@pytest.mark.parametrize("port", ["faithful", "scale"])
def test_an_exported_mapping_gives_the_same_answer(transformer, tmp_path, port):
    dumps, file = (transformer / port, transformer / "pytorch"), tmp_path / "names.yaml"
    alone = result_of("compare", *dumps, "--export-mapping", file)
    assert "backbone.layers.1.attention.key.Dense: blocks.1.attn.k_proj.Linear" in file.read_text()
    assert result_of("compare", *dumps, "--mapping", file) == alone


@pytest.mark.parametrize("task", ["stats", "tensor"])
def test_an_mlp_is_noise_with_any_of_its_mappings(corpus, task):
    case = corpus("ms26-vs-pt")
    flags = [("--mapping", file) for file in sorted((case / "mapping").iterdir())]
    for chosen in [(), *flags, sum(flags, ())]:
        result = result_of("compare", case / f"target-{task}", case / f"golden-{task}", *chosen)
        assert (result["verdict"], result["warnings"]) == ("noise", [])
        assert result["counts"]["matched"] > 60


@pytest.mark.parametrize("files", [[], ["layer_mapping.yaml"]])
def test_pangu_pairs_what_msprobe_pairs_with_its_layer_mapping(files):
    pangu = WHOLE / "upstream" / "pangu"
    if not pangu.is_dir():
        pytest.skip("PROBEBOARD_CORPUS names the whole corpus")
    (report,) = (WHOLE / "upstream/expected/pangu-layer").glob("*.csv")
    with report.open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["Bench Name"] != "N/A"]
    target, golden = (
        find_dump(pangu / name).snapshots[0].read() for name in ("mindspore_data", "pytorch_data")
    )
    options = CompareOptions.parse(OptionFile(name, (pangu / name).read_text()) for name in files)
    alignment = align(target, golden, options.mappings)
    paired = {target.slot_name(slot) for slot in alignment.target_slot[alignment.paired]}
    assert len(rows) == 32
    assert {row["NPU Name"] for row in rows} <= paired
    assert not alignment.misses
