"""Figures and lists that pages show, and that once misled."""

from math import nan

import numpy as np
import pytest
import torch

from probeboard.analysis.curves import overview
from probeboard.analysis.views.search import Searchable
from probeboard.collector import Monitor
from probeboard.core.history import Quantity
from probeboard.readers import find_dump
from tests.monitor.runs import Block, Decoder, at, train
from tests.support.cli import result_of
from tests.support.dumps import call, tensor, write_dump
from tests.support.kernels import Broken, checked


def test_a_gap_is_a_share_of_the_golden_figure_that_is_quoted(tmp_path):
    def double(model):
        model.blocks[0].down.weight.register_hook(lambda gradient: 2 * gradient)

    train(tmp_path / "golden", steps=12)
    train(tmp_path / "target", steps=12, plant=at(10, double))
    result = result_of("compare", tmp_path / "target", tmp_path / "golden")
    assert result["suspects"][0]["details"][0]["parameters"]["error"] == pytest.approx(1, rel=1e-4)


def test_an_extra_block_of_a_monitored_target_is_named(tmp_path):
    deeper = Decoder()
    deeper.blocks.append(Block(16))
    train(tmp_path / "golden", steps=3)
    train(tmp_path / "target", steps=3, model=deeper)
    result = result_of("compare", tmp_path / "target", tmp_path / "golden")
    extra = f"blocks.{len(deeper.blocks) - 1}."
    assert extra in result["suspects"][0]["reason"] and extra in result["warnings"][0]


def test_a_map_keeps_the_sign_of_each_cell(tmp_path):
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with Monitor(model, optimizer, tmp_path) as monitor:
        for reward in (-1, -1, 2, -90, -1, -0.01, -np.inf, 1):
            model(torch.ones(1)).backward()
            optimizer.step()
            monitor.log(reward=reward)
    history = find_dump(tmp_path).logs[0].read()
    cells = overview.over_steps(history, Quantity.SCALAR, "value", slice(0, 8), 4)
    row = cells.names.index("reward")
    assert (cells.values[row], cells.usual[row]) == ([-1, -90, -0.01, "-Infinity"], -1)


def test_the_birth_ranks_path_outlasts_many_collectives(tmp_path):
    good, bad = tensor([1, 2]), tensor([nan, 2])
    for rank in range(2):
        own = good if rank else bad
        records = {
            f"Module.{name}.M.forward.0": call([given], own)
            for name, given in (("a", good), ("b", own))
        }
        for n in range(250):
            sent = tensor([n, 3] * (n + 2)) if rank else tensor([nan, 3] * (n + 2))
            records[f"Distributed.all_reduce.{n}.forward"] = call(
                [sent], tensor([nan, 6] * (n + 2))
            )
        write_dump(tmp_path, records, rank=rank)
    spread = result_of("overflow", tmp_path)["spread"]
    assert (spread[0]["rank"], spread[0]["module"]) == (0, "b")
    reached = [hop for hop in spread if hop["rank"] == 1]
    assert reached[-1]["omitted"] > 0 and len(reached) + reached[-1]["omitted"] >= 250


def test_operators_and_their_calls_are_worst_first_and_hold_the_suspect(tmp_path):
    factors = iter([1.001, 1.3, 1.2, 1.5, 1.1, 1.4, 1.6, nan])
    values = torch.linspace(1, 2, 50)
    with Broken("aten.sin", lambda result, *_: result * 3):
        result = checked(
            tmp_path,
            lambda: [values.sin(), *(values.exp() for _ in range(8))],
            Broken("aten.exp", lambda result, *_: result * next(factors)),
        )
    assert [group["operator"] for group in result["operators"]] == ["aten.exp", "aten.sin"]
    shown = [one["call"] for one in result["operators"][0]["worst"]]
    assert shown == [f"aten.exp.{n}" for n in (7, 6, 3, 1, 0)]  # 1 is the worst that was saved
    assert result["suspects"][0]["slot"].startswith("aten.exp.0.")


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("STRASSE linear", [0]),
        ("linear.1.forward.output.0", [0]),
        ("mlp.weight", [1]),
        ("mlp.typo", []),
    ],
)
def test_a_search_takes_words_and_the_names_of_values(search, found):
    texts = Searchable(["F.linear.1.forward\nStraße\n", "F.linear.11.forward\nmlp\n"])
    assert np.flatnonzero(texts.matching(search, [".output.0", ".weight"])).tolist() == found


def test_a_long_path_says_how_much_of_it_is_left_out(tmp_path):
    bad = tensor([nan, 2])
    records = {
        f"Module.m{n}.M.forward.0": call([bad if n else tensor([1, 2])], bad) for n in range(61)
    }
    spread = result_of("overflow", write_dump(tmp_path, records))["spread"]
    assert (len(spread), spread[-1]["omitted"]) == (40, 20)
