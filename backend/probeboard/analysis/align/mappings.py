"""What users say about which names belong together, and the YAML files that say it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from probeboard.analysis.yaml_files import check_depth
from probeboard.core.errors import InputError

TOP_LAYER = "TopLayer"  # stands for the root's class in a layer mapping

# What editors, web pages and Chinese keyboards leave in a file. No name holds any of it.
_TYPED = str.maketrans({"\ufeff": "", "\t": "  ", "\xa0": " ", "\u3000": "  ", "\uff1a": ": "})
_MAX_DEPTH = 3  # an API mapping: entries, their keys, and a list of arguments
_NO_COUNTERPART = frozenset({"", "~", "null", "Null", "NULL", "N/A"})
_SLOT_LISTS = {
    "args": "input",
    "output": "output",
    "outputs": "output",
    "parameters": "parameters",
    "parameters_grad": "parameters_grad",
}


class NameRule(NamedTuple):
    """A line of a cell or data mapping. The dumps decide what kind of thing it names."""

    file: str
    target: str
    golden: str | None  # None: leave it unpaired


class LayerRule(NamedTuple):
    """In each module of the class `owner`, the child `target` is the golden run's `golden`."""

    file: str
    owner: str
    target: str
    golden: str


class OperatorRule(NamedTuple):
    """An entry of an API mapping."""

    file: str
    target: str
    golden: str
    slots: dict[str, dict[str, str]]  # for each part of a call that it lists, key to key


@dataclass(frozen=True)
class Mappings:
    """Where two rules name the same thing, the later one wins."""

    names: tuple[NameRule, ...] = ()
    layers: tuple[LayerRule, ...] = ()
    operators: tuple[OperatorRule, ...] = ()

    @classmethod
    def of(cls, rules: Iterable[NameRule | LayerRule | OperatorRule]) -> "Mappings":
        listed = list(rules)
        return cls(
            tuple(rule for rule in listed if isinstance(rule, NameRule)),
            tuple(rule for rule in listed if isinstance(rule, LayerRule)),
            tuple(rule for rule in listed if isinstance(rule, OperatorRule)),
        )


NO_MAPPINGS = Mappings()


def parse_mapping(text: str, label: str) -> list[NameRule | LayerRule | OperatorRule]:
    """Read a mapping file of any kind. Raises InputError, naming `label`."""
    documents = _documents(text, label)
    if not documents:
        raise InputError(label, "it holds no mapping. Write lines of `target name: golden name`")
    return [rule for document in documents for rule in _rules(document, label)]


def mapping_text(names: Mapping[str, str | None]) -> str:
    """A mapping file that pairs these names, and leaves unpaired those that map to None."""
    import yaml

    return yaml.safe_dump(dict(names), sort_keys=False, allow_unicode=True, width=1 << 30)


def _documents(text: str, label: str) -> list[Any]:
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    text = text.translate(_TYPED)
    try:
        check_depth(text, loader)
        documents = [_plain(node, label) for node in yaml.compose_all(text, loader)]
    except ValueError as error:
        raise InputError(label, str(error)) from None
    except yaml.MarkedYAMLError as error:
        where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(label, f"it is not valid YAML{where}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(label, f"it is not valid YAML: {str(error).splitlines()[0]}") from None
    return [document for document in documents if document != ""]


def _plain(node: Any, label: str, depth: int = 0) -> Any:
    """Every scalar stays text, since `1.10`, `on` and `0` are all names here."""
    if isinstance(node.value, str):
        return node.value.strip()
    line = node.start_mark.line + 1
    if depth == _MAX_DEPTH:
        raise InputError(label, f"line {line} is nested more deeply than any mapping is")
    if node.id == "sequence":
        return [_plain(item, label, depth + 1) for item in node.value]
    entries: dict[str, Any] = {}
    for key, item in node.value:
        name = _name(_plain(key, label, depth + 1), f"line {line}", label)
        value = _plain(item, label, depth + 1)
        if entries.setdefault(name, value) != value:
            raise InputError(label, f"{name} is given twice, at line {key.start_mark.line + 1}")
    return entries


def _rules(document: Any, label: str) -> Iterator[NameRule | LayerRule | OperatorRule]:
    if isinstance(document, list):
        yield from (_operator_rule(entry, label) for entry in document)
    elif not isinstance(document, dict):
        raise InputError(
            label, f"expected lines of `target name: golden name`, and found {document[:60]!r}"
        )
    elif "ms_api" in document or "pt_api" in document:
        yield _operator_rule(document, label)
    elif isinstance(document.get("map_dict"), dict):  # msprobe's input for plain folders
        yield from _rules(document["map_dict"], label)
    else:
        for name, value in document.items():
            if isinstance(value, dict):
                for child, other in value.items():
                    yield LayerRule(label, name, child, _name(other, f"{name}.{child}", label))
            elif isinstance(value, str) and value in _NO_COUNTERPART:
                yield NameRule(label, name, None)
            else:
                yield NameRule(label, name, _name(value, name, label))


def _operator_rule(entry: Any, label: str) -> OperatorRule:
    if not isinstance(entry, dict) or not {"ms_api", "pt_api"} <= entry.keys():
        raise InputError(label, f"each entry of an API mapping needs ms_api and pt_api: {entry!r}")
    target, golden = (_name(entry[key], key, label) for key in ("ms_api", "pt_api"))
    known = {f"{side}_{name}" for side in ("ms", "pt") for name in ("api", *_SLOT_LISTS)}
    if unknown := sorted(entry.keys() - known):
        raise InputError(label, f"{target} has the unknown key {unknown[0]}")
    slots = {}
    for name, part in _SLOT_LISTS.items():
        target_keys, golden_keys = (_keys(entry, f"{side}_{name}", label) for side in ("ms", "pt"))
        if len(target_keys) != len(golden_keys):
            raise InputError(label, f"{target}: ms_{name} and pt_{name} differ in length")
        if target_keys:
            slots[part] = dict(zip(target_keys, golden_keys, strict=True))
    return OperatorRule(label, target, golden, slots)


def _keys(entry: dict[str, Any], name: str, label: str) -> list[str]:
    listed = entry.get(name, [])
    if isinstance(listed, str):
        return [] if listed in _NO_COUNTERPART else [listed]
    if not isinstance(listed, list):
        raise InputError(label, f"{name} must be a list of positions or keywords")
    return [_name(key, name, label) for key in listed]


def _name(value: Any, key: str, label: str) -> str:
    if not isinstance(value, str) or not value:
        raise InputError(label, f"{key} must be followed by one name, not {value!r}")
    return value
