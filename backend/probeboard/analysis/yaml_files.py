"""Reads the YAML files that users write. Each function raises ValueError, in their words."""

import difflib
from typing import Any

_MAX_DEPTH = 64


def load_text(text: str | bytes) -> Any:
    import yaml  # most runs have no such file, and should not wait for it

    # Every scalar stays text, or YAML 1.1 would read the module `1.10` as the number 1.1.
    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            mapping = super().construct_mapping(node, deep)
            if len(mapping) < len(node.value):
                raise ValueError(f"a key is given twice near line {node.start_mark.line + 1}")
            return mapping

    try:
        check_depth(text, Loader)
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML ({' '.join(str(error).split())})") from None


def check_depth(text: str | bytes, loader: Any) -> None:
    """Building a document recurses, and in C it overflows the stack. Its events come in a loop."""
    import yaml

    depth = 0
    for event in yaml.parse(text, loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise ValueError(f"its lists and mappings nest too deep, more than {_MAX_DEPTH} levels")


def check_keys(mapping: object, allowed: tuple[str, ...], place: str) -> None:
    if not isinstance(mapping, dict):
        raise ValueError(f"{place} must be a mapping with keys among {', '.join(allowed)}")
    for key in mapping:
        if key not in allowed:
            near = difflib.get_close_matches(key, allowed, 1)
            hint = f"did you mean `{near[0]}`?" if near else f"use {', '.join(allowed)}"
            raise ValueError(f"{place} has the unknown key `{key}`; {hint}")
