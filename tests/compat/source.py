"""What anysky's own code reads, to tell a name that has an effect from one that is only accepted."""

import ast
import functools
import inspect
import textwrap
from pathlib import Path

import anysky

_PACKAGE = Path(anysky.__file__).parent


@functools.cache
def files():
    return {path.relative_to(_PACKAGE).as_posix(): path.read_text() for path in _PACKAGE.rglob("*.py")}


@functools.cache
def text_outside(*prefixes):
    return "\n".join(text for name, text in files().items() if not name.startswith(prefixes))


@functools.cache
def tree_of(function):
    return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]


def nodes_in(function, kind):
    return [node for line in tree_of(function).body for node in ast.walk(line) if isinstance(node, kind)]


def names_read(function):
    found = {node.id for node in nodes_in(function, ast.Name) if isinstance(node.ctx, ast.Load)}
    return found | set(inspect.signature(function).parameters if "locals" in found else ())
