"""Finds a piece of text among very many short ones."""

from collections.abc import Collection, Sequence

import numpy as np

from probeboard.trace.arrays import Bools

_PER_PAGE = 256
_BETWEEN = "\0"  # readers and databases let no name hold it


class Searchable:
    """Texts are joined into pages, since starting a search costs more than a short text does."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._count = len(texts)
        self._pages = {
            start: _BETWEEN.join(texts[start : start + _PER_PAGE]).casefold()
            for start in range(0, len(texts), _PER_PAGE)
        }

    def matching(self, search: str, suffixes: Collection[str] = ()) -> Bools:
        """By text: whether it has every word, in any letter case.

        A word may also be a line of the text with one of the `suffixes`, as a value's name is.
        """
        found = np.ones(self._count, bool)
        endings = {suffix.casefold() for suffix in suffixes if suffix}
        for word in search.casefold().split():
            owners = {f"{word.removesuffix(end)}\n" for end in endings if word.endswith(end)}
            found &= np.logical_or.reduce([*map(self.containing, {word, *owners} - {"\n"})])
        return found

    def containing(self, needle: str) -> Bools:
        needle, found = needle.casefold(), np.zeros(self._count, bool)
        for start, page in self._pages.items():
            if needle in page:
                found[start : start + _PER_PAGE] = [needle in one for one in page.split(_BETWEEN)]
        return found
