"""The vocabulary in which `formats/` describes each file.

A shape reads a value into plain data, reports what is wrong with it, and gives its JSON Schema. Reading what
was read changes nothing, so the same shapes check YAML, Python arguments and what a client sends.
"""

import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from anysky.errors import InvalidInputError
from anysky.spec.problems import KeyPath, Report, one_line
from anysky.spec.text import check_text
from anysky.spec.units import parse_bool, parse_choice, parse_integer, parse_number
from anysky.spec.variables import VARIABLE, names_in

MAX_DEPTH = 50
TOO_DEEP = f"The nesting is deeper than the limit of {MAX_DEPTH} levels."
DROPPED: Any = object()  # in place of a value that could not be read

Schema = dict[str, Any]


class Unquoted(str):
    """A YAML scalar without quotes. Whether it is a number, a boolean or text depends on its field."""


class Reading:
    """One pass over a value.

    Text that waits for a variable cannot be judged. Before variables are filled in, such text is kept as it
    is; afterwards only `awaited` variables are left, and a value that cannot do without one is dropped.
    """

    def __init__(self, report: Report, awaited: Collection[str] | None = None) -> None:
        self.report = report
        self.awaited = awaited
        self.takes_variables = False
        self.unjudged = 0

    def fail(self, path: KeyPath, message: str, key: str | None = None) -> Any:
        self.report.error(path, message, key)
        self.unjudged += 1
        return DROPPED

    def refuse(self, value: str, path: KeyPath, error: InvalidInputError) -> Any:
        names = names_in(value) if self.takes_variables else []
        if not any(self.awaited is None or name in self.awaited for name in names):
            return self.fail(path, one_line(error))
        self.unjudged += 1
        return value if self.awaited is None else DROPPED


class Shape:
    expected = "a value"

    def fits(self, value: Any) -> bool:
        """Whether the value is of this shape's kind: scalar, list or map."""
        raise NotImplementedError

    def read(self, value: Any, path: KeyPath, reading: Reading) -> Any:
        if reading.report.full:
            reading.unjudged += 1
            return DROPPED
        if not self.fits(value):
            return reading.fail(path, f"Expected {self.expected}, but found {_kind_of(value)}.")
        return self._read(value, path, reading)

    def _read(self, value: Any, path: KeyPath, reading: Reading) -> Any:
        raise NotImplementedError

    def schema(self, takes_variables: bool = False) -> Schema:
        raise NotImplementedError


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float | os.PathLike)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _kind_of(value: Any) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, Mapping):
        return "a map"
    if _is_list(value):
        return "a list"
    return "a single value" if _is_scalar(value) else f"a Python {type(value).__name__}"


class Scalar(Shape):
    """A single value, which `parse` reads from its text."""

    def __init__(self, expected: str, schema: Schema, parse: Callable[[str], Any] = str) -> None:
        self.expected = expected
        self._schema = schema
        self._parse = parse

    def fits(self, value: Any) -> bool:
        return _is_scalar(value)

    def _read(self, value: Any, path: KeyPath, reading: Reading) -> Any:
        try:
            return self._parse(check_text(str(value)))
        except InvalidInputError as error:
            return reading.refuse(str(value), path, error)

    def schema(self, takes_variables: bool = False) -> Schema:
        if takes_variables and self._parse is not str:
            return {"anyOf": [self._schema, {"type": "string", "pattern": VARIABLE}]}
        return dict(self._schema)


ANY_SCALAR: Schema = {"type": ["string", "number", "boolean"]}
TEXT = Scalar("text", ANY_SCALAR)
BOOL = Scalar("true or false", {"type": "boolean"}, parse_bool)


def integer(minimum: int | None = None, maximum: int | None = None) -> Scalar:
    schema = {"type": "integer", "minimum": minimum, "maximum": maximum}
    schema = {key: value for key, value in schema.items() if value is not None}
    return Scalar("a whole number", schema, lambda text: parse_integer(text, minimum, maximum))


def number(minimum: float | None = 0) -> Scalar:
    schema = {"type": "number"} if minimum is None else {"type": "number", "minimum": minimum}
    return Scalar("a number", schema, lambda text: parse_number(text, minimum))


def choice(*choices: str) -> Scalar:
    """One of some words, in any letter case."""
    spellings = (re.sub("[A-Za-z]", lambda c: f"[{c[0].upper()}{c[0].lower()}]", word) for word in choices)
    schema = {"anyOf": [{"enum": list(choices)}, {"type": "string", "pattern": f"^({'|'.join(spellings)})$"}]}
    return Scalar(f"one of {', '.join(choices)}", schema, lambda text: parse_choice(text, choices))


def spelled(check: Callable[[str], object], *examples: str) -> Scalar:
    """Text with a grammar of its own. It is checked here, and kept as text."""

    def parse(text: str) -> str:
        check(text)
        return text

    schema = {"type": ["string", "number"], "examples": list(examples)}
    return Scalar(f"a value such as {examples[0]}", schema, parse)


class ListOf(Shape):
    expected = "a list"

    def __init__(self, item: Shape, *, non_empty: bool = False) -> None:
        self.item = item
        self._non_empty = non_empty

    def fits(self, value: Any) -> bool:
        return _is_list(value)

    def _read(self, value: Any, path: KeyPath, reading: Reading) -> Any:
        if self._non_empty and not value:
            return reading.fail(path, "The list is empty. Add an item, or remove the key.")
        items = [self.item.read(item, (*path, index), reading) for index, item in enumerate(value)]
        # Dropping one item would shift the places of the others.
        return DROPPED if any(item is DROPPED for item in items) else items

    def schema(self, takes_variables: bool = False) -> Schema:
        schema = {"type": "array", "items": self.item.schema(takes_variables)}
        return schema | {"minItems": 1} if self._non_empty else schema


class MapOf(Shape):
    """A map whose keys the user chooses."""

    expected = "a map of `key: value` pairs"

    def __init__(self, item: Shape, *, key: Callable[[str], object] = str, nullable: bool = False) -> None:
        self.item = item
        self._check_key = key
        self._nullable = nullable

    def fits(self, value: Any) -> bool:
        return isinstance(value, Mapping)

    def _read(self, value: Any, path: KeyPath, reading: Reading) -> Any:
        entries = {}
        for key, item in value.items():
            key = str(key)
            try:
                self._check_key(check_text(key))
            except InvalidInputError as error:
                reading.fail(path, one_line(error), key)
                continue
            empty = item is None and self._nullable
            entries[key] = None if empty else self.item.read(item, (*path, key), reading)
        return {key: item for key, item in entries.items() if item is not DROPPED}

    def schema(self, takes_variables: bool = False) -> Schema:
        item = self.item.schema(takes_variables)
        return {"type": "object", "additionalProperties": or_null(item) if self._nullable else item}


class Either(Shape):
    """Shapes of different kinds, such as text or a map."""

    def __init__(self, *shapes: Shape) -> None:
        self.shapes = shapes
        self.expected = ", or ".join(shape.expected for shape in shapes)

    def fits(self, value: Any) -> bool:
        return any(shape.fits(value) for shape in self.shapes)

    def _read(self, value: Any, path: KeyPath, reading: Reading) -> Any:
        return next(shape for shape in self.shapes if shape.fits(value)).read(value, path, reading)

    def schema(self, takes_variables: bool = False) -> Schema:
        return {"anyOf": [shape.schema(takes_variables) for shape in self.shapes]}


class Shorthand(Shape):
    """A shape whose value `expand` rewrites in its long form."""

    def __init__(self, shape: Shape, expand: Callable[[Any], Any]) -> None:
        self.shape = shape
        self._expand = expand
        self.expected = shape.expected

    def fits(self, value: Any) -> bool:
        return self.shape.fits(value)

    def _read(self, value: Any, path: KeyPath, reading: Reading) -> Any:
        value = self.shape.read(value, path, reading)
        return DROPPED if value is DROPPED else self._expand(value)

    def schema(self, takes_variables: bool = False) -> Schema:
        return self.shape.schema(takes_variables)


def one_or_many(item: Shape) -> Either:
    return Either(ListOf(item), Shorthand(item, lambda value: [value]))


class Anything(Shape):
    """Data that another system interprets, such as a pod's settings.

    Below the keys `arguments`, it is for a command line, so a number such as `0123` stays as it is written.
    """

    def __init__(self, *arguments: str) -> None:
        self._arguments = frozenset(arguments)

    def fits(self, value: Any) -> bool:
        return value is None or _is_scalar(value) or _is_list(value) or isinstance(value, Mapping)

    def _read(self, value: Any, path: KeyPath, reading: Reading) -> Any:
        if len(path) > MAX_DEPTH:
            return reading.fail(path[:3], TOO_DEEP)
        if isinstance(value, Mapping):
            return MapOf(self).read(value, path, reading)
        if _is_list(value):
            return ListOf(self).read(value, path, reading)
        if isinstance(value, Unquoted):
            resolved = _resolve(value)
            is_respelt = not isinstance(resolved, bool) and str(resolved) != value
            return str(value) if is_respelt and self._arguments.intersection(path) else resolved
        return value if value is None or isinstance(value, int | float) else TEXT.read(value, path, reading)

    def schema(self, takes_variables: bool = False) -> Schema:
        return {}


def _resolve(text: Unquoted) -> Any:
    """YAML 1.1, as Kubernetes reads it: `0644` is octal. Dates and `1:30` stay text."""
    if re.fullmatch("[Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF", text):
        return parse_bool(text)
    if re.fullmatch("[-+]?0[0-7]{1,18}", text):
        return int(text, 8)
    if re.fullmatch("[-+]?(0|[1-9][0-9]{0,17}|0x[0-9a-fA-F]{1,15})", text):
        return int(text, 0)
    if re.fullmatch(r"[-+]?[0-9]{0,18}\.[0-9]+([eE][-+][0-9]{1,2})?", text):
        return float(text)
    return str(text)


ANYTHING = Anything()
ANY_MAP = MapOf(ANYTHING)


def or_null(schema: Schema) -> Schema:
    if "anyOf" in schema:
        return schema | {"anyOf": [*schema["anyOf"], {"type": "null"}]}
    if "type" in schema:
        types = schema["type"]
        return schema | {"type": [*([types] if isinstance(types, str) else types), "null"]}
    return schema
