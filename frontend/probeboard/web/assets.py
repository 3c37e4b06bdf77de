"""Static files, under addresses that let a browser keep them for good."""

import gzip
import posixpath
import re
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256

from probeboard.web import plotly_bundle
from probeboard.web.rendering import STATIC

_STYLESHEETS = ("tokens", "base", "controls", "explorer")
_IMPORT = re.compile(r'^import (?:[^;"]* from )?"(.+)";', re.MULTILINE)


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
    """`<page>.css` has all of a page's styles. Raises KeyError for an unknown name."""
    if name == "plotly.min.js":
        return Asset(plotly_bundle.script(), "text/javascript")
    if name == "icon.svg":
        return Asset((STATIC / name).read_bytes(), "image/svg+xml")
    page, _, suffix = name.rpartition(".")
    if suffix != "css" or not (page in ("api", "missing") or f"pages/{page}.js" in modules()):
        raise KeyError(name)
    sheets = (STATIC / "css" / f"{sheet}.css" for sheet in (*_STYLESHEETS, page))
    return Asset(b"".join(sheet.read_bytes() for sheet in sheets if sheet.is_file()), "text/css")


@cache
def modules() -> dict[str, Asset]:
    folder = STATIC / "js"
    return {
        path.relative_to(folder).as_posix(): Asset(path.read_bytes(), "text/javascript")
        for path in sorted(folder.rglob("*.js"))
    }


@cache
def modules_version() -> str:
    """Modules import each other by relative paths, so all lie in a folder of one version."""
    versions = (f"{name} {module.version}" for name, module in modules().items())
    return sha256(" ".join(versions).encode()).hexdigest()[:12]


def scripts(page: str) -> list[str]:
    """The addresses of the modules that a page starts from."""
    return [*map(_module_address, _entries(page))]


@cache
def imported(page: str) -> list[str]:
    """Those of all that they import. A browser would find them a level, and a round trip, apart."""
    names = _entries(page)
    for name in names:  # which grows
        for path in _IMPORT.findall(modules()[name].content.decode()):
            if (other := posixpath.normpath(f"{name}/../{path}")) not in names:
                names.append(other)
    return [*map(_module_address, names[len(_entries(page)) :])]


def _entries(page: str) -> list[str]:
    return [name for name in ("shared/shell.js", f"pages/{page}.js") if name in modules()]


def _module_address(name: str) -> str:
    return f"/static/js/{modules_version()}/{name}"
