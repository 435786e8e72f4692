"""The SDK's reference, from the signatures and docstrings of its public names."""

import ast
import dataclasses
import inspect
import typing
from enum import Enum
from types import ModuleType
from typing import Any

from msgspec import Struct

import anysky
from docs.generate.definitions import Function, annotation, definition, fields, has_decorator, signature
from docs.generate.markdown import Page, codes, link

_INTRODUCTION = """
The public surface of `import anysky`: a name that is not on this page is internal, and may change.
[Python SDK](../sdk.md) is the introduction. A call that returns a `RequestId[T]` returns at once, and
[`get`](#anyskyget) waits for its result, a `T`. An argument that shares its name with a
[task file's key](task-files.md) or a [flag](cli.md) means the same.
"""
_MODULES = (anysky, anysky.jobs, anysky.serve, anysky.volumes)


def page() -> Page:
    page = Page("Python SDK reference", _INTRODUCTION)
    parts = [*(module.__name__ for module in _MODULES), "anysky.aio", "Classes", "Enums", "Records"]
    page.add(", ".join(map(link, [*parts, "anysky.clouds", "anysky.exceptions"])))
    functions, classes = [], {}
    for module in _MODULES:
        page.add(f"## {module.__name__}")
        for name, thing in _public(module):
            if inspect.isfunction(thing):
                functions.append(thing)
                _describe_function(page, f"{module.__name__}.{name}", definition(thing))
            elif inspect.isclass(thing) and not issubclass(thing, anysky.Cloud):
                classes.setdefault(thing, f"{module.__name__}.{name}")
    _describe_aio(page)
    page.add("## Classes")
    for kind, name in classes.items():
        if not issubclass(kind, Enum):
            _describe_class(page, name, kind)
    page.add("## Enums")
    enums = [(name, kind) for kind, name in classes.items() if issubclass(kind, Enum)]
    enums.append(("anysky.exceptions.JobExitCode", anysky.exceptions.JobExitCode))
    page.table(("Enum", "Members"), ((f"`{name}`", codes(kind.__members__)) for name, kind in enums))
    _describe_records(page, functions, skipped=set(classes))
    page.add("## anysky.clouds\n\nA class for each provider, as in `Resources(cloud=AWS())`.")
    page.add(codes(name for name, _ in _public(anysky.clouds)))
    _describe_errors(page)
    return page


def _public(module: ModuleType) -> list[tuple[str, Any]]:
    return [(name, getattr(module, name)) for name in sorted(module.__all__)]


def _describe_function(page: Page, name: str, node: Function) -> None:
    page.add(f"### {name}\n\n```text\n{signature(node.name, node)}\n```")
    page.add(page.described(name, ast.get_docstring(node)))


def _describe_aio(page: Page) -> None:
    page.add(f"## anysky.aio\n\n{inspect.cleandoc(anysky.aio.__doc__)}")
    spaces = {f"anysky.aio.{name}": getattr(anysky.aio, name, None) for name in ("jobs", "serve", "volumes")}
    rows = (
        (f"`{name}`", codes(key for key, _ in inspect.getmembers(space, inspect.iscoroutinefunction)))
        for name, space in {"anysky.aio": anysky.aio, **spaces}.items()
        if space
    )
    page.table(("In", "Coroutines"), rows)


def _describe_class(page: Page, name: str, kind: type) -> None:
    node = definition(kind)
    methods = {each.name: each for each in node.body if isinstance(each, Function)}
    page.add(f"### {name}")
    if "__init__" in methods:
        page.add(f"```text\n{signature(node.name, methods['__init__'], is_method=True)}\n```")
    page.add(page.described(name, ast.get_docstring(node)))
    attributes = list(fields(kind)) if dataclasses.is_dataclass(kind) or issubclass(kind, Struct) else []
    rows = []
    for key, method in methods.items():
        if key.startswith("_"):
            continue
        if has_decorator(method, "property"):
            attributes.append((key, annotation(method.returns), ast.get_docstring(method) or ""))
        else:
            is_on_class = has_decorator(method, "classmethod") or has_decorator(method, "staticmethod")
            call = signature(f"{node.name}.{key}" if is_on_class else key, method, is_method=True)
            call = call.replace("(\n    ", "(").replace(",\n)", ")")
            rows.append((f"`{call}`", page.described(f"{name}.{key}", ast.get_docstring(method))))
    page.table(("Method", "Description"), rows)
    _field_table(page, attributes)


def _describe_records(page: Page, functions: list[Any], skipped: set[type]) -> None:
    page.add(
        "## Records\n\nWhat the calls above return. Read a field as an attribute. Most records are also "
        "mappings, with the keys that the matching command prints with `-o json`. Times are in seconds "
        "since the epoch, and costs in US dollars."
    )
    found: set[type] = set()
    for function in functions:
        _find_records(typing.get_type_hints(function).get("return"), found)
    for kind in sorted(found - skipped, key=lambda kind: (kind.__name__, kind.__module__)):
        page.add(f"### {kind.__name__}")
        page.add(ast.get_docstring(definition(kind)) or "")
        inherited = list(fields(kind.__base__)) if kind.__base__ in found else []
        if inherited:
            page.add(f"The attributes of {link(kind.__base__.__name__)}, and:")
        _field_table(page, [row for row in fields(kind) if row not in inherited])


def _find_records(hint: Any, found: set[type]) -> None:
    if isinstance(hint, type) and issubclass(hint, Struct) and hint not in found:
        found.add(hint)
        inner = tuple(typing.get_type_hints(hint).values())
    else:
        inner = typing.get_args(hint)
    for each in inner:
        _find_records(each, found)


def _field_table(page: Page, rows: list[tuple[str, str, str]]) -> None:
    head = ("Attribute", "Type", "Notes") if any(note for *_, note in rows) else ("Attribute", "Type")
    page.table(head, ((f"`{name}`", f"`{kind}`", note)[: len(head)] for name, kind, note in rows))


def _describe_errors(page: Page) -> None:
    page.add("## anysky.exceptions\n\nEach error has a `message`, and a `hint` that may be None.")
    page.table(
        ("Error", "Subclass of", "Raised when"),
        (
            (
                f"`{name}`",
                codes(base.__name__ for base in kind.__bases__),
                page.described(name, ast.get_docstring(definition(kind))),
            )
            for name, kind in _public(anysky.exceptions)
            if issubclass(kind, Exception)
        ),
    )
