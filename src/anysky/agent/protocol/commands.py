"""Holds the server's commands to the types in `messages`.

A command is stored before it is acted on, so one of the wrong shape would crash each restarted agent in turn.
The annotations are read as syntax, since Python 3.8 cannot evaluate `dict[str, int] | None`.
"""

from __future__ import annotations

import ast
import functools
import sys
from typing import Any, Iterator, Mapping

from anysky.agent.protocol import messages
from anysky.agent.protocol.link import Arguments, Refusal

# Besides `epoch`. What the other commands are given is not kept.
_ARGUMENTS = {
    "configure": {"settings": "Settings", "now": "float"},
    "submit": {"order": "JobOrder"},
    "cancel": {"job": "int", "reason": "str", "grace": "float"},
    "acknowledge": {"job": "int"},
    "release": {"generation": "int", "down": "bool", "cause": "str", "flush_seconds": "float | None"},
    "attach_bucket": {"order": "BucketOrder"},
    "keep_results_in": {"grant": "Grant"},
}
_KINDS = {"str": (str,), "bool": (bool,), "int": (int,), "float": (int, float)}


def check_command(name: str, arguments: Arguments) -> None:
    """Keys that this version does not know pass. No value is quoted, since it may be a secret."""
    for place in _faults_in_record(arguments, {"epoch": "int", **_ARGUMENTS.get(name, {})}, name):
        raise Refusal("invalid", f"the server sent a message whose {place} is missing or of the wrong type")


def _faults_in_record(record: object, fields: Mapping[str, str], place: str) -> Iterator[str]:
    for key, annotation in fields.items():
        if isinstance(record, dict) and key in record:
            yield from _faults(record[key], _syntax(annotation), f"{place}.{key}")
        else:
            yield f"{place}.{key}"


def _faults(value: Any, kind: Any, place: str) -> Iterator[str]:
    if isinstance(kind, ast.BinOp):  # `X | None` is the only union
        yield from () if value is None else _faults(value, kind.left, place)
    elif isinstance(kind, ast.Subscript):
        inner = getattr(kind.slice, "value") if sys.version_info < (3, 9) else kind.slice  # noqa: B009
        if isinstance(inner, ast.Tuple):
            is_right, item_kind = isinstance(value, dict), inner.elts[1]
        else:
            is_right, item_kind = isinstance(value, list), inner
        if not is_right:
            yield place
            return
        for item in value.values() if isinstance(value, dict) else value:
            yield from _faults(item, item_kind, f"{place}[]")
    elif kind.id in _KINDS:
        if type(value) not in _KINDS[kind.id]:
            yield place
    elif kind.id != "Any":
        fields = getattr(messages, kind.id).__annotations__
        yield from _faults_in_record(
            value, {key: each.__forward_arg__ for key, each in fields.items()}, place
        )


@functools.lru_cache(maxsize=None)
def _syntax(annotation: str) -> ast.expr:
    return ast.parse(annotation, mode="eval").body
