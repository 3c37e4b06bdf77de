"""The manual keeps up with the product."""

import re

import pytest

from probeboard.cli import main
from tests.support.cli import run
from tests.support.corpus import ROOT
from tests.support.manual import CODE_BLOCK, PAGES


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


def test_the_list_of_commands_cuts_no_sentence_short():
    assert "..." not in run("--help").stdout.partition("Commands:")[2]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_import_names_that_exist(page):
    for language, code in CODE_BLOCK.findall(page.read_text()):
        if language == "python":
            compile(code, page.name, "exec")
            exec("\n".join(re.findall(r"^from probeboard.*", code, re.MULTILINE)), {})
