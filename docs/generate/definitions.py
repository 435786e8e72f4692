"""Definitions as their source has them, since each version of Python prints annotations in its own way."""

import ast
import copy
import functools
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef
_LINE_LENGTH = 110


@functools.cache
def _module(name: str) -> tuple[ast.Module, list[str]]:
    text = Path(inspect.getfile(importlib.import_module(name))).read_text(encoding="utf-8")
    return ast.parse(text), text.splitlines()


class _AliasExpander(ast.NodeTransformer):
    """Spells out type aliases, whose names are not public."""

    def __init__(self, module: str) -> None:
        self._module = module

    def visit_Name(self, name: ast.Name) -> ast.AST:
        for node in _module(self._module)[0].body:
            match node:
                case ast.Assign([ast.Name(name.id)], ast.Subscript() | ast.BinOp(op=ast.BitOr())):
                    return self.visit(copy.deepcopy(node.value))
                case ast.ImportFrom(str(source), names) if source.startswith("anysky."):
                    if name.id in (each.name for each in names):
                        return _AliasExpander(source).visit(name)
        return name


def definition(thing: Any) -> Any:
    """The node of a module's function or class. Of overloads, the last is the implementation."""
    thing = inspect.unwrap(thing)
    tree, _ = _module(thing.__module__)
    found = copy.deepcopy([node for node in tree.body if getattr(node, "name", None) == thing.__name__][-1])
    for node in list(ast.walk(found)):
        for part in ("annotation", "returns"):
            if hint := getattr(node, part, None):
                setattr(node, part, _AliasExpander(thing.__module__).visit(hint))
    return found


def signature(name: str, node: Function, *, is_method: bool = False) -> str:
    arguments = node.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parts = list(map(_parameter, positional, defaults))
    if is_method and not has_decorator(node, "staticmethod"):
        del parts[0]
    if arguments.vararg or arguments.kwonlyargs:
        parts.append(f"*{_parameter(arguments.vararg) if arguments.vararg else ''}")
    parts += map(_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parts.append(f"**{_parameter(arguments.kwarg)}")
    result = f" -> {annotation(node.returns)}" if node.returns and node.name != "__init__" else ""
    line = f"{name}({', '.join(parts)}){result}"
    return line if len(line) <= _LINE_LENGTH else f"{name}(\n    " + ",\n    ".join(parts) + f",\n){result}"


def _parameter(argument: ast.arg, default: ast.expr | None = None) -> str:
    text = f"{argument.arg}: {annotation(argument.annotation)}" if argument.annotation else argument.arg
    return f"{text} = {ast.unparse(default)}" if default else text


def annotation(node: ast.expr) -> str:
    """Without the quotes of forward references."""
    text = ast.unparse(node)
    return text if "Literal[" in text else text.replace("'", "")


def has_decorator(node: Function, name: str) -> bool:
    return name in map(ast.unparse, node.decorator_list)


def fields(kind: type) -> Iterator[tuple[str, str, str]]:
    """The name, type and trailing comment of each public field, inherited ones first."""
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("anysky."):
            _, lines = _module(base.__module__)
            for node in definition(base).body:
                if isinstance(node, ast.AnnAssign) and not (name := ast.unparse(node.target)).startswith("_"):
                    yield name, annotation(node.annotation), lines[node.end_lineno - 1].partition("  # ")[2]
