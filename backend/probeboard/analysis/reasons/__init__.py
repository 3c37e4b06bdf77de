"""Everything that a result says in words, with one module for each area."""

import importlib
import pkgutil
from functools import cache

from probeboard.analysis.reasons.comparison import Reason
from probeboard.analysis.reasons.details import Detail
from probeboard.analysis.reasons.next_steps import NextStep
from probeboard.core.sentences import Language, Parameter, Sentence, render

__all__ = [
    "Detail",
    "Language",
    "NextStep",
    "Parameter",
    "Reason",
    "Sentence",
    "render",
    "sentences",
    "templates",
]


def sentences() -> list[Sentence]:
    """Those of every module in this package."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return [sentence for area in Sentence.__subclasses__() for sentence in area]


@cache
def templates(language: Language) -> dict[str, str]:
    """Every reason, detail, next step and verdict headline, by code."""
    return {sentence.code: sentence.template(language) for sentence in sentences()}
