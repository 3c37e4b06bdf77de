"""A page's modules as one script, and its styles as one sheet.

Fetched one by one, forty small modules took half of the time to a usable page. They are joined as
the server first needs them, so there is still nothing to build. That takes two forms only:
`import { names } from "./path.js";` and `export` before a declaration. Imports form no cycle.
"""

import gzip
import posixpath
import re
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256

from probeboard.web import plotly_bundle
from probeboard.web.rendering import STATIC

_STYLESHEETS = ("tokens", "base", "controls", "explorer")
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "(.+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function|class|const) (\w+))", re.MULTILINE)


@dataclass(frozen=True)
class Asset:
    content: bytes
    media_type: str

    @cached_property
    def version(self) -> str:
        return sha256(self.content).hexdigest()[:12]

    @cached_property
    def compressed(self) -> bytes:
        return gzip.compress(self.content, 1)


def address(name: str) -> str:
    """It changes with the content, so a browser may keep what it fetched for good."""
    return f"/static/{name}?v={asset(name).version}"


@cache
def asset(name: str) -> Asset:
    """`<page>.js` and `<page>.css` are all that a page needs. Raises KeyError for other names."""
    if name == "plotly.min.js":
        return Asset(plotly_bundle.script(), "text/javascript")
    if name == "icon.svg":
        return Asset((STATIC / name).read_bytes(), "image/svg+xml")
    page, _, suffix = name.rpartition(".")
    if page not in _pages() or suffix not in ("js", "css"):
        raise KeyError(name)
    if suffix == "js":
        return Asset(_script(page).encode(), "text/javascript")
    sheets = (STATIC / "css" / f"{sheet}.css" for sheet in (*_STYLESHEETS, page))
    return Asset(b"".join(sheet.read_bytes() for sheet in sheets if sheet.is_file()), "text/css")


def _pages() -> set[str]:
    return {"api", "missing", *(path.stem for path in STATIC.glob("js/pages/*.js"))}


def _script(page: str) -> str:
    linked: dict[str, str] = {}  # each module after those that it imports

    def link(module: str) -> None:
        def imported(found: re.Match[str]) -> str:
            other = posixpath.normpath(posixpath.join(posixpath.dirname(module), found[2]))
            if other not in linked:
                link(other)
            return f'const {found[1].replace(" as ", ": ")} = modules["{other}"];'

        source = _IMPORT.sub(imported, (STATIC / "js" / module).read_text("utf-8"))
        body, names = _EXPORT.sub("", source), ", ".join(_EXPORT.findall(source))
        linked[module] = f'modules["{module}"] = (() => {{\n{body}return {{ {names} }};\n}})();\n'

    for module in ("shared/shell.js", f"pages/{page}.js"):
        if (STATIC / "js" / module).is_file():
            link(module)
    return "".join(["const modules = {};\n", *linked.values()])
