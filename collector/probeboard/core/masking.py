"""Keeps credentials and users' text out of captures, and out of all that is shown of a dump.

The collector applies this as it writes and the readers as they read, so applying it twice must
change nothing. A credential leaves no trace: a digest would let a weak password be guessed, and a
new token is no difference between two runs. Free text leaves its length and a digest.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache

MASKED = "<masked>"

_HEAD_CHARS = 200  # all that the first release's captures kept of a string
_CUT = f"<text: {_HEAD_CHARS}+ characters, "
_MAX_OPTION_CHARS = 96  # room for a model's name on a hub, or a path
_MIN_RANDOM_CHARS = 16

_PLACEHOLDER = re.compile(r"<masked>|<text: \d+\+? characters, (?P<head>\w{8})(?: \w{8})?>")

# Names are matched in snake case, one dotted part at a time.
_CREDENTIAL_NAME = re.compile(
    r"passw(or)?d|passphrase|(^|(db|user|admin)_)pass$|(^|_)pat$"
    r"|(^|_)(pwd|secrets?|credentials?|creds|auth|authorization|bearer|cookies?|dsn|webhook)(_|$)"
    r"|(^|_)(api|access|account|encryption|license|private|secret|signing|ssh)_?keys?(_|$)"
    r"|(^|_)(api|access|hf|hub|refresh|session)_?tokens?(_|$)"
)
_TOKEN_NAME = re.compile(r"token_?\d*$")
_VOCABULARY_NAME = re.compile(
    r"(^|_)(bos|eos|eod|pad|unk|sep|cls|class|mask|start|end|stop|image|video|audio|per)_token"
)
_PROSE_NAME = re.compile(
    r"(^|_)(prompt|text|caption|query|question|answer|message|content|instruction|sentence)s?$"
)
_CREDENTIAL = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?:hf|gh[pousr]|npm|gsk|r8)_[A-Za-z0-9]{16,}|github_pat_\w{16,}"
    r"|(?:sk|glpat|xox[a-z]|pypi|nvapi)-[\w-]{12,}|[sr]k_(?:live|test)_\w{8,}"
    r"|(?:AKIA|ASIA|LTAI)[A-Za-z0-9]{12,}|AIza[\w-]{30,}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|Bearer +[\w.~+/=-]{8,}"
    r")|(?<=://)[^\s/@]{1,256}(?=@)"
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]+)["']? *[=:] *(?P<value>"[^"]*"|'[^']*'|[^\s,;&)]+)"""
)

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_WORD = re.compile(r"(?!--)[\w.,:/\\+*~<>|-]*", re.ASCII)
_LIST = re.compile(r"[\w.]*[(\[](.*)[)\]]", re.ASCII)
_OPERAND = r"(?:[A-Za-z.]{1,8}|(?:[A-Za-z]|\.\.\.)(?: (?:[A-Za-z]|\.\.\.))+)"
_EINSUM = re.compile(rf" *{_OPERAND}(?: *, *{_OPERAND})* *-> *{_OPERAND}? *")
_EINOPS = re.compile(r"([\w .,()]+)->([\w .()]+)", re.ASCII)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_LONG_RUN = re.compile(rf"[A-Za-z0-9]{{{_MIN_RANDOM_CHARS},}}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")

# A line may begin a string that it does not end.
_SOURCE_TOKEN = re.compile(
    r"""(?P<open>\"\"\"|'''|["'])(?P<text>(?:\\.?|(?!(?P=open)).)*)(?P<close>(?P=open)?)"""
    r"|(?P<comment>#.*)|(?P<name>\w+)(?P<binds> *(?:[:(]|=(?!=)))?|(?P<mark>[][(){},;])"
)
_BINDS_STRING = re.compile(r" *\]? *[:=,] *[bfru]{0,2}[\"']")  # after `"HF_TOKEN"`


@lru_cache(maxsize=4096)
def mask_value(name: str, text: str) -> str:
    """A string that was passed, set or configured under this dotted name."""
    if text in ("", "None", "True", "False") or is_placeholder(text):
        return text
    if _names_credential(name, text) or (" " not in text and _CREDENTIAL.search(text)):
        return MASKED
    own_name = next((part for part in reversed(_parts(name)) if not part.isdecimal()), "")
    may_be_key = own_name.endswith("key") and len(text) >= 12 and re.search(r"\d", text)
    is_prose = _PROSE_NAME.search(own_name) and not _NUMBER.fullmatch(text)
    return text if _is_option(text) and not (may_be_key or is_prose) else _reduced(text)


def mask_stored_value(name: str, text: str) -> str:
    """The same for a string in a capture, which the first release may have cut short."""
    masked = mask_value(name, text)
    if masked.startswith(_CUT):  # in an exported copy
        return _CutText(masked)
    if len(text) == _HEAD_CHARS and masked != MASKED:
        return _CutText(f"{_CUT}{_digest(text)}>")
    return masked


def is_placeholder(text: str) -> bool:
    return _PLACEHOLDER.fullmatch(text) is not None


def mask_key(key: str) -> str:
    """The dotted key of a value in a container. A short label such as `eval loss` stays."""
    if is_placeholder(key) or not (key.count(" ") > 2 or _CREDENTIAL.search(key)):
        return key
    return _reduced(key)


def mask_environment(facts: Mapping[str, str]) -> dict[str, str]:
    """Only `config` and `optimizer` can hold whatever a user likes."""
    masked = {}
    for name, text in facts.items():
        group, _, key = name.partition(".")
        if key and group in ("config", "optimizer"):
            masked[f"{group}.{mask_key(key)}"] = mask_value(name, text)
        else:
            masked[name] = mask_message(text)
    return masked


def mask_message(text: str) -> str:
    """Text that is there to be read, such as an error's. It loses only its credentials."""

    def mask(found: re.Match[str]) -> str:
        if not _names_credential(found["name"], found["value"]):
            return found[0]
        return found[0].removesuffix(found["value"]) + MASKED

    return _ASSIGNMENT.sub(mask, _CREDENTIAL.sub(MASKED, text))


@lru_cache(maxsize=4096)
def mask_source(line: str) -> str:
    """A line of Python. Each string in it is masked under the name that it is bound to."""
    if not any(mark in line for mark in "\"'#"):
        return line
    names = [""]  # for each open bracket, what the expression under way is bound to
    label = ""  # a string that names the next one, as in `environ["HF_TOKEN"] = "..."`

    def mask(token: re.Match[str]) -> str:
        nonlocal label
        if token["comment"]:
            return mask_message(token[0])
        if token["open"]:
            text = mask_value(".".join(filter(None, [*names, label])), token["text"])
            label = text if _BINDS_STRING.match(line, token.end()) else ""
            return token["open"] + text + token["close"]
        if token["binds"]:
            names[-1] += f".{token['name']}"
        mark = token[0][-1]
        if mark in "([{":
            names.append("")
        elif mark in ")]}" and len(names) > 1:
            names.pop()
        elif mark in ",;":
            names[-1] = ""
        return token[0]

    return _SOURCE_TOKEN.sub(mask, line)


class _CutText(str):
    """It stands for a text of which only the head is known, and equals any with that head."""

    def __eq__(self, other: object) -> bool:
        found = _PLACEHOLDER.fullmatch(other) if isinstance(other, str) else None
        return found is not None and self.endswith(f" {found['head']}>")

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def _reduced(text: str) -> str:
    head = f"{_digest(text[:_HEAD_CHARS])} " if len(text) > _HEAD_CHARS else ""
    return f"<text: {len(text)} characters, {head}{_digest(text)}>"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]


def _parts(name: str) -> list[str]:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[- ]", "_", name).lower().split(".")


def _names_credential(name: str, value: str) -> bool:
    """In this field a `token` is as often a word of the vocabulary, or a count of them."""
    is_count = len(value) <= 7 and _NUMBER.fullmatch(value)
    return any(
        _CREDENTIAL_NAME.search(part)
        or (_TOKEN_NAME.search(part) and not (is_count or _VOCABULARY_NAME.search(part)))
        for part in _parts(name)
    )


def _is_option(text: str) -> bool:
    """Such as `sdpa`, `cuda:0`, `(0.9, 0.95)`, `['q_proj', 'v_proj']` or `ij, jk -> ik`."""
    if len(text) >= _HEAD_CHARS or _CREDENTIAL.search(text):
        return False
    if found := _LIST.fullmatch(text):
        return all(_is_word(item.strip(" '()[]")) for item in found[1].split(","))
    return _is_word(text) or _is_equation(text)


def _is_word(text: str) -> bool:
    if len(text) > _MAX_OPTION_CHARS or not _WORD.fullmatch(text):
        return False
    return bool(_NUMBER.fullmatch(text)) or not (
        _UUID.search(text) or any(map(_looks_random, _LONG_RUN.findall(text)))
    )


def _looks_random(run: str) -> bool:
    """`LlamaForCausalLM` falls into words. A key falls into scraps, or not at all."""
    lengths = [len(piece) for piece in _SYLLABLE.findall(run)]
    return len(run) / len(lengths) < 3.5 or max(lengths) >= _MIN_RANDOM_CHARS


def _is_equation(text: str) -> bool:
    if found := _EINOPS.fullmatch(text):
        taken, given = (set(re.findall(r"[A-Za-z]\w*", side)) for side in found.groups())
        if given and given <= taken:
            return True
    return bool(_EINSUM.fullmatch(text))
