"""Every text that a page or the report shows has its Chinese, and none is left over."""

import json
import re
from pathlib import Path

from probeboard import web
from probeboard.analysis.views.warnings import CHINESE, in_chinese
from probeboard.web.pages import ANALYSIS_PAGES
from probeboard.web.rendering import messages
from tests.support.corpus import ROOT

WEB = Path(web.__file__).parent
CALL = re.compile(r"""(?:\bt\(\s*|translate\(_language\(request\), )(["'])(.+?)\1[,)]""")
FIELD = re.compile(r"\{\w+\}")


def english():
    sources = [*WEB.glob("static/js/**/*.js"), *WEB.glob("templates/*"), WEB / "pages.py"]
    texts = {text for source in sources for _, text in CALL.findall(source.read_text("utf-8"))}
    return texts | {text for page in ANALYSIS_PAGES.values() for text in page}


def test_every_text_is_translated_and_every_translation_used():
    assert set(messages("zh")) == english()


def test_translations_keep_their_fields():
    for text, chinese in messages("zh").items():
        assert set(FIELD.findall(chinese)) == set(FIELD.findall(text)), text


def test_no_catalogue_overrides_another():
    merged = messages("zh")
    for catalogue in WEB.glob("locales/zh/*.json"):
        assert json.loads(catalogue.read_text("utf-8")).items() <= merged.items(), catalogue.name


def test_a_warning_keeps_its_file_and_its_figures():
    warning = "a: b/dump.json: only 3 of 1,200 values have a counterpart."
    assert in_chinese(warning) == "a: b/dump.json：1,200 个值中只有 3 个完成配对。"
    assert in_chinese("x: an unknown warning.") == "x: an unknown warning."


def test_every_translated_warning_is_still_worded_so():
    files = (file for top in ("backend", "collector") for file in (ROOT / top).rglob("*.py"))
    source = "".join(file.read_text("utf-8") for file in files if file.name != "warnings.py")
    source = re.sub(r'"\s+f?"', "", source)  # joins the lines of a long string
    for english, chinese in CHINESE.items():
        assert [part for part in FIELD.split(english) if part.strip(". ") not in source] == []
        assert set(FIELD.findall(chinese)) <= set(FIELD.findall(english))
