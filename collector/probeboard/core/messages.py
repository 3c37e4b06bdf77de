"""A warning is a code with parameters, and also its English text.

So it goes wherever text does: into logs, lists and results. `warnings.py` has the sentences.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral, Real
from string import Formatter
from typing import Annotated, Any

from probeboard.core.sentences import Language, Sentence, render


class Message(str):
    """`subject` is the file or run that it is about. A parameter may itself be a message."""

    subject: str | None
    code: str
    parameters: dict[str, Any]

    def __new__(
        cls, text: str, subject: str | None, code: str, parameters: dict[str, Any]
    ) -> Message:
        message = super().__new__(cls, text)
        message.subject, message.code, message.parameters = subject, code, parameters
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, (str(self), self.subject, self.code, self.parameters)

    def translated(self, language: Language) -> Message:
        """It stays as it is if its code or its parameters are those of another release."""
        with suppress(LookupError, TypeError, ValueError):
            said = {
                name: value.translated(language) if isinstance(value, Message) else value
                for name, value in self.parameters.items()
            }
            text = render(_sentence(self.code).template(language), said)
            whole = _prefixed(self.subject, text, language)
            return Message(whole, self.subject, self.code, self.parameters)
        return self


class Wording(Sentence):
    """Calling a member gives its message."""

    def __call__(self, **parameters: object) -> str:
        given = {name: _parameter(value) for name, value in parameters.items()}
        return Message(render(self.template(), given), None, self.code, given)

    def about(self, subject: object, /, **parameters: object) -> str:
        return about(subject, self(**parameters))


def about(subject: object, text: str) -> str:
    """The same warning, beginning with the file or run that it is about."""
    whole = _prefixed(str(subject), text)
    if not isinstance(text, Message):
        return whole
    subjects = ": ".join(filter(None, (str(subject), text.subject)))
    return Message(whole, subjects, text.code, text.parameters)


def to_json(text: str) -> dict[str, Any]:
    """A plain text, such as an earlier release stored, has no code."""
    if not isinstance(text, Message):
        return {"text": text, "subject": None, "code": None, "parameters": {}}
    parameters = {
        name: to_json(value) if isinstance(value, Message) else value
        for name, value in text.parameters.items()
    }
    return {"text": str(text), "subject": text.subject, "code": text.code, "parameters": parameters}


def from_json(stored: str | Mapping[str, Any]) -> str:
    if isinstance(stored, str) or not stored.get("code"):
        return stored if isinstance(stored, str) else str(stored["text"])
    parameters = {
        name: from_json(value) if isinstance(value, dict) else value
        for name, value in stored["parameters"].items()
    }
    return Message(stored["text"], stored["subject"], stored["code"], parameters)


def said_again(message: Any) -> str:
    """In English, from its code and only the parameters that its sentence has."""
    sentence = _sentence(message.code)
    fields = {name for _, name, _, _ in Formatter().parse(sentence.template()) if name}
    values = {name: message.parameters[name] for name in fields}
    said = sentence(
        **{k: said_again(v) if isinstance(v, Message) else v for k, v in values.items()}
    )
    return said if message.subject is None else about(message.subject, said)


class _KeepingCodes:
    @staticmethod
    def __get_pydantic_core_schema__(*_: Any) -> Any:
        from pydantic_core import core_schema

        dump = core_schema.plain_serializer_function_ser_schema(to_json)
        return core_schema.no_info_plain_validator_function(from_json, serialization=dump)


Coded = Annotated[str, _KeepingCodes]  # a warning that keeps its code through a job's JSON


def _prefixed(subject: str | None, text: str, language: Language = "en") -> str:
    return text if subject is None else subject + ("：" if language == "zh" else ": ") + text


def _parameter(value: object) -> int | float | str:
    """As JSON can hold it."""
    if isinstance(value, Exception) and len(value.args) == 1 and isinstance(value.args[0], Message):
        return value.args[0]
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    return value if isinstance(value, str) else str(value)


def _sentence(code: str) -> Wording:
    return {one.code: one for area in Wording.__subclasses__() for one in area}[code]
