"""The manual keeps up with the product."""

import re

import pytest

from probeboard.cli import main
from tests.support.corpus import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
CODE_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = CODE_BLOCK.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_command_and_flag_is_documented(name):
    manual = "".join(page.read_text() for page in PAGES)
    assert re.search(rf"`(probeboard )?{name}\b", (ROOT / "docs" / "cli.md").read_text())
    flags = [flag for option in main.get_command(None, name).params for flag in option.opts]
    assert [flag for flag in flags if flag.startswith("--") and flag not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_import_names_that_exist(page):
    for language, code in CODE_BLOCK.findall(page.read_text()):
        if language == "python":
            compile(code, page.name, "exec")
            exec("\n".join(re.findall(r"^from probeboard.*", code, re.MULTILINE)), {})


def test_the_readme_example_runs(tmp_path, monkeypatch):
    import torch

    from tests.support.cli import run

    monkeypatch.chdir(tmp_path)
    blocks = CODE_BLOCK.findall((ROOT / "README.md").read_text())
    (capture,) = (code for language, code in blocks if language == "python")
    model = torch.nn.Linear(4, 4)
    names = {
        "model": model,
        "batch": torch.ones(2, 4),
        "train_on": lambda x: model(x).sum().backward(),
    }
    exec(capture.replace("target", "golden"), dict(names))
    model.weight.data *= 2
    exec(capture, dict(names))
    commands = re.findall(
        r"^probeboard (\w+ dumps/[^#]*)", "".join(code for _, code in blocks), re.M
    )
    assert [run(*command.split()).exit_code for command in commands] == [1, 0]
