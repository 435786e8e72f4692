"""The config file's text, for an editor that must not be shown its secrets."""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from anysky.errors import InvalidInputError
from anysky.spec.config_effects import refuse_unsafe_keys
from anysky.spec.formats.config import CONFIG
from anysky.spec.hiding import LOOKS_SECRET, SECRET_NAME
from anysky.spec.problems import Report
from anysky.spec.settings_files import read_settings
from anysky.spec.shapes import MAX_DEPTH, TOO_DEEP
from anysky.spec.text import check_size

_PLACEHOLDER = re.compile(r"<hidden-(\d{1,6})>")
_ALSO_SECRET = ("db", "env", "run_options")
_SETTING = re.compile(r"(?m)^[ \t-]*+(\S+):[ \t]++(\S.*)")
_ROUGHLY_SECRET = re.compile(f"{SECRET_NAME.pattern.replace('$', '')}|^db$", re.I)


def masked(text: str) -> str:
    """Each secret becomes a numbered placeholder. Comments and layout stay."""
    parts, shown = [], 0
    for number, (start, end) in enumerate(_secret_spans(text), 1):
        parts.append(f"{text[shown:start]}<hidden-{number}>")
        shown = end
    return "".join(parts) + text[shown:]


def unmasked(edited: str, original: str) -> str:
    """Raises unless it is a valid config, in which the secrets are still where they would be hidden."""
    check_size(len(edited))
    secrets = [original[start:end] for start, end in _secret_spans(original)]
    text, places = "", []
    for index, part in enumerate(_PLACEHOLDER.split(edited)):
        if index % 2 and not 0 < int(part) <= len(secrets):
            raise InvalidInputError(f"<hidden-{part}> stands for nothing.", "Write the value itself.")
        places += [len(text)] * (index % 2)
        text += secrets[int(part) - 1] if index % 2 else part
    spans = _secret_spans(text)
    for place in places:
        if not any(start <= place < end for start, end in spans):
            line = text.count("\n", 0, place) + 1
            raise InvalidInputError(f"Line {line} would show a hidden value.", "Write the value itself.")
    _check(text)
    return text


def _check(text: str) -> None:
    report = Report("config.yaml")
    with TemporaryDirectory() as folder:
        (draft := Path(folder, "config.yaml")).write_text(text, encoding="utf-8")
        data = read_settings(draft, CONFIG, report)
    report.raise_errors()
    refuse_unsafe_keys(data)


def _secret_spans(text: str) -> list[tuple[int, int]]:
    try:
        return list(_spans_in(text))
    except yaml.YAMLError:  # it must be possible to mend such a file
        return [found.span(2) for found in _SETTING.finditer(text) if _ROUGHLY_SECRET.search(found[1])]


def _spans_in(text: str) -> Iterator[tuple[int, int]]:
    levels: list[list[str | None] | None] = []  # for each open mapping its present key; None for a list
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            levels.append([None] if isinstance(event, yaml.MappingStartEvent) else None)
            if len(levels) > MAX_DEPTH + 1:
                raise yaml.YAMLError(TOO_DEEP)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            levels.pop()
        elif not isinstance(event, yaml.NodeEvent):
            continue
        level, value = levels[-1] if levels else None, getattr(event, "value", "")
        if level is not None and level[0] is None:
            level[0] = value
            continue
        keys = [each[0] for each in levels if each and each[0]]
        is_secret = LOOKS_SECRET.search(value) or any(
            k in _ALSO_SECRET or SECRET_NAME.search(k) for k in keys
        )
        if (
            value
            and is_secret
            and value.lower() not in ("true", "false")
            and event.start_mark
            and event.end_mark
        ):
            start = event.start_mark.index
            yield start, start + len(text[start : event.end_mark.index].rstrip())
        if level is not None:
            level[0] = None
