"""YAML text to maps, lists and strings that remember their places.

Built from the parser's events: PyYAML's C composer recurses, so deep nesting would crash the process, and
its constructor turns `3.10` into 3.1 before we know which field it is.
"""

from typing import Any

import yaml

from anysky.spec.problems import Place, Placed, Report, quoted_key
from anysky.spec.shapes import MAX_DEPTH, TOO_DEEP, Unquoted
from anysky.spec.text import TextError, check_size, place_after, plain_line_ends

# Both count what aliases stand for.
MAX_VALUES = 50_000
MAX_CHARACTERS = 4 << 20

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_STANDARD_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", _STANDARD_TAG + "str"}
_OTHER_TAGS = {_STANDARD_TAG + name for name in ("int", "float", "bool", "null", "map", "seq", "set")}
_SYNTAX_HINTS = {
    "mapping values are not allowed": "Check the indentation, and quote text that holds ': ' or write it "
    "under `|`.",
    "expected ':'": "Write `key: value`, with a space after the colon, and indent a script's lines alike.",
    "escape": "Put text with backslashes, such as a Windows path, in single quotes.",
    "hexdecimal": "Put text with backslashes, such as a Windows path, in single quotes.",
    "cannot start any token": "Quote a value that starts with @, % or `.",
    "alphabetic or numeric": "Quote a value that starts with * or &.",
}


class _Map(dict[str, Any], Placed):
    pass


class _List(list[Any], Placed):
    pass


def parse_documents(text: str, report: Report) -> list[Any]:
    """The documents that are not empty. Raises TextError where reading cannot go on."""
    check_size(len(text))
    return _documents(text, report)


def parse_foreign(text: str) -> Any:
    """Another program's file, such as a kubeconfig. A password `0123` stays text: only booleans do not."""
    documents = _documents(text, Report())
    return _plain(documents[0]) if documents else {}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return _BOOLEANS.get(value.lower(), str(value)) if isinstance(value, Unquoted) else value


def _documents(text: str, report: Report) -> list[Any]:
    text = plain_line_ends(text.lstrip("\ufeff"))
    if unreadable := yaml.reader.Reader.NON_PRINTABLE.search(text):
        message = f"YAML does not allow the control character U+{ord(unreadable[0]):04X}."
        raise TextError(message, "Remove it.", place_after(text[: unreadable.start()]))
    try:
        return _Builder(text, report).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> TextError:
    """Never quotes the line, which may hold a secret."""
    problem = error.problem or "cannot be read"
    if "nesting depth" in problem:  # libyaml's scanner looks ahead, so its own limit can come first
        return TextError(TOO_DEEP, None, _place_of(error.problem_mark))
    unfinished = "end of stream" in problem or "expected ':'" in problem
    place = _place_of((error.context_mark if unfinished else None) or error.problem_mark)
    hint = _syntax_hint(problem, text.split("\n")[: place[0]])
    context = f" {error.context}" if error.context else ""
    if error.context_mark and _place_of(error.context_mark)[0] != place[0]:
        context += f" that starts on line {_place_of(error.context_mark)[0]}"
    return TextError(f"This is not valid YAML: {problem}{context}.", hint, place)


def _syntax_hint(problem: str, lines: list[str]) -> str:
    """`lines` end with the one at fault. Causes that the eye misses come first."""
    line = lines[-1]
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return "Indent with spaces, not tabs."
    if line.startswith("```"):
        return "Remove the ``` lines, which belong to Markdown."
    # A key that a no-break space follows is read as text, so the fault shows on the next line.
    for number in (len(lines), max(len(lines) - 1, 1)):
        if "\xa0" in lines[number - 1]:
            return f"Line {number} holds a no-break space, as copied text may. Type a plain one."
    known = (hint for words, hint in _SYNTAX_HINTS.items() if words in problem)
    return next(known, "Check the indentation, quotes and brackets.")


def _place_of(mark: Any) -> Place:
    return (mark.line + 1, mark.column + 1) if mark else (1, 1)


class _Builder:
    def __init__(self, text: str, report: Report) -> None:
        self._next: Any = _LOADER(text).get_event
        self._report = report
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}  # value, values, characters, height
        self._values = self._characters = self._deepest = 0

    def documents(self) -> list[Any]:
        documents = []
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                documents.append(self._value(self._next(), depth=0))
        return [document for document in documents if document is not None]

    def _value(self, event: Any, depth: int) -> Any:
        place = _place_of(event.start_mark)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, place, depth)
        if event.tag and event.tag not in _TEXT_TAGS | _OTHER_TAGS:
            raise TextError("YAML tags are not supported.", "Quote a value that starts with !.", place)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(place, 1, len(getattr(event, "value", "")), depth)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(place, depth)
        else:
            value = self._map(place, depth)
        if event.anchor:
            size = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (value, *size)
        self._deepest = max(self._deepest, deepest)
        return value

    def _alias(self, event: Any, place: Place, depth: int) -> Any:
        if event.anchor not in self._anchors:
            hint = "Define the anchor earlier, or quote a value that starts with *."
            raise TextError("This alias names no finished anchor.", hint, place)
        value, values, characters, height = self._anchors[event.anchor]
        self._count(place, values, characters, depth + height)
        return value

    def _count(self, place: Place, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise TextError(TOO_DEEP, None, place)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS >> 20} MiB"
            raise TextError(f"With its aliases expanded, the file passes the limit of {limit}.", None, place)

    def _list(self, place: Place, depth: int) -> _List:
        items = _List()
        items.place = place
        items.key_places = items.value_places = {}
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            items.value_places[len(items)] = _place_of(event.start_mark)
            items.append(self._value(event, depth + 1))
        return items

    def _map(self, place: Place, depth: int) -> _Map:
        entries = _Map()
        entries.place, entries.key_places, entries.value_places = place, {}, {}
        merged = []
        while not isinstance(key_event := self._next(), yaml.MappingEndEvent):
            key_place = _place_of(key_event.start_mark)
            key = self._value(key_event, depth + 1)
            value = self._value(value_event := self._next(), depth + 1)
            if key is None:
                key = getattr(key_event, "value", None)
            if isinstance(key, Unquoted) and key == "<<":
                merged += [(key_place, part) for part in (value if isinstance(value, list) else [value])]
            elif self._check_key(key, key_place, entries):
                entries[str(key)] = value
                entries.key_places[key] = key_place
                entries.value_places[key] = _place_of(value_event.start_mark)
        for key_place, part in merged:
            self._merge(entries, part, key_place)
        return entries

    def _check_key(self, key: Any, place: Place, entries: _Map) -> bool:
        """Whether it can be used. Of duplicates the last wins, as it does for other programs."""
        if not isinstance(key, str):
            self._report.error_at(place, "A key must be text. Quote a value that starts with { or [.")
            return False
        if key in entries:
            first = entries.key_places[key][0]
            message = f"Duplicate key {quoted_key(key)}: it is also on line {first}. Keep one of them."
            self._report.error_at(place, message)
        return True

    def _merge(self, entries: _Map, part: Any, place: Place) -> None:
        if not isinstance(part, _Map):
            self._report.error_at(place, "`<<` merges a map, or a list of maps, such as `<<: *defaults`.")
            return
        for key in [key for key in part if key not in entries]:
            entries[key] = part[key]
            entries.key_places[key] = part.key_places[key]
            entries.value_places[key] = part.value_places[key]


def _scalar(event: Any) -> str | None:
    if event.tag in _TEXT_TAGS or (event.style and not event.tag):
        return str(event.value)
    return None if event.value in _NULLS else Unquoted(event.value)
