"""The pages of the manual, and the examples in them."""

import re

from tests.support.corpus import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
CODE_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def example(page, containing, **replaced):
    """The first block with that text. `old=new` stands for what a reader would change."""
    blocks = CODE_BLOCK.findall((ROOT / page).read_text())
    code = next(code for _, code in blocks if containing in code)
    for old, new in replaced.items():
        code = code.replace(old, new)
    return code
