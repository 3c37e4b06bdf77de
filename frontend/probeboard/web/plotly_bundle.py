"""The plotly package's own script, so that charts need no other host and no build step."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# The hash of no text. Plotly adds an empty <style>, and fills it through the object model.
STYLE_HASH = "sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU="


@cache
def script() -> bytes:
    """Found without the second that importing the package takes."""
    package = find_spec("plotly")
    assert package and package.origin
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_bytes()


@cache
def map_style_ids() -> list[str]:
    """The bundle inlines the styles of its maps, unless elements with these ids already exist.

    We draw no maps, and our Content-Security-Policy would refuse those styles with an error.
    """
    found = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', script())
    return [name.decode() for name in found]
