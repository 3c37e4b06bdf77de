"""Finds a piece of text among very many short ones."""

from collections.abc import Sequence

import numpy as np

from probeboard.trace.arrays import Bools

_PER_PAGE = 256
_BETWEEN = "\0"  # readers and databases let no name hold it


class Searchable:
    """Texts are joined into pages, since starting a search costs more than a short text does."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._count = len(texts)
        self._pages = {
            start: _BETWEEN.join(texts[start : start + _PER_PAGE]).lower()
            for start in range(0, len(texts), _PER_PAGE)
        }

    def containing(self, needle: str) -> Bools:
        """By text, in any letter case."""
        needle, found = needle.lower(), np.zeros(self._count, bool)
        for start, page in self._pages.items():
            if needle in page:
                found[start : start + _PER_PAGE] = [needle in one for one in page.split(_BETWEEN)]
        return found
