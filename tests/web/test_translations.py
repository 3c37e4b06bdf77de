"""Every text that a page or the report shows has its Chinese, and none is left over."""

import json
import re
from pathlib import Path

from probeboard import web
from probeboard.web.pages import ANALYSIS_PAGES
from probeboard.web.rendering import messages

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
