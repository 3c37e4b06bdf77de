"""Templates, and their words in each language."""

import json
from functools import cache, partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from probeboard.analysis.reasons import Language

_HERE = Path(__file__).parent
STATIC = _HERE / "static"

_TEMPLATES = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"ensure_ascii": False}


@cache
def messages(language: Language) -> dict[str, str]:
    """English text to its translation, from every file in the language's folder."""
    files = sorted(_HERE.glob(f"locales/{language}/*.json"))
    return {key: text for file in files for key, text in json.loads(file.read_bytes()).items()}


def translate(language: Language, english: str, **values: object) -> str:
    return messages(language).get(english, english).format(**values)


def render(template: str, language: Language, **values: object) -> str:
    t = partial(translate, language)
    return _TEMPLATES.get_template(template).render(language=language, t=t, **values)
