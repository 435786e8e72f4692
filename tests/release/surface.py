"""The public surface as facts, one a line. A change that keeps every line breaks no caller."""

import dataclasses
import enum
import inspect
import json
import re
import typing

import click
import msgspec

import anysky
from anysky.cli.main import COMMANDS, cli
from anysky.server.app import ROUTES
from anysky.server.openapi import describe
from anysky.spec.schemas import FORMATS

_BY_PLACE = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_ANY_NUMBER = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
_RESOURCES_AGAIN = re.compile(r"(any_of\[]|ordered\[]|candidates\[]|controller\.resources)\.")


def sdk():
    records = set()
    yield from _module("anysky", anysky, records, {})
    for record in records:
        yield from (f"record {record.__name__} has {name}" for name in _attributes(record))


def _module(path, module, records, seen):
    names = getattr(module, "__all__", None) or [name for name in dir(module) if not name.startswith("_")]
    for name in sorted(names):
        thing, place = getattr(module, name), f"{path}.{name}"
        if inspect.isclass(thing):
            first = seen.setdefault(thing, place)
            yield from _class(place, thing, records) if first == place else [f"{place} is {first}"]
        elif callable(thing):
            yield from _function(place, thing, records)
        else:
            yield from _module(place, thing, records, seen)


def _class(path, kind, records):
    yield f"{path} is a class"
    for base in kind.__mro__[1:]:
        if base in (str, int, dict) or (issubclass(base, Exception) and base is not Exception):
            yield f"{path} is a kind of {base.__name__}"
    if issubclass(kind, enum.Enum):
        yield from (f"{path}.{name} is {member.value!r}" for name, member in kind.__members__.items())
    if issubclass(kind, msgspec.Struct) or dataclasses.is_dataclass(kind):
        yield from (f"{path} has {name}" for name in _attributes(kind))
    if issubclass(kind, Exception | anysky.Cloud) and kind not in (
        anysky.exceptions.AnyskyError,
        anysky.Cloud,
    ):
        return
    ours = [base for base in kind.__mro__ if base.__module__.startswith("anysky")]
    for name in {name for base in ours for name in vars(base) if name == "__init__" or name[0] != "_"}:
        member = getattr(kind, name)
        if isinstance(member, property):
            yield f"{path} has {name}"
        elif inspect.isfunction(member) or inspect.ismethod(member):
            yield from _function(f"{path}.{name}", member, records)


def _function(path, function, records):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    needed = [each.name for each in parameters if each.default is each.empty and each.kind not in _ANY_NUMBER]
    yield f"{path}() {'is awaited, and ' * inspect.iscoroutinefunction(function)}needs {_listed(needed)}"
    if path.startswith("anysky.aio."):
        return  # the rest is its synchronous twin's
    for place, each in enumerate(parameters, 1):
        default = "" if each.default is each.empty else f"={_shown(each.default)}"
        where = f" as argument {place}" if each.kind in _BY_PLACE else ""
        yield f"{path}() takes {_ANY_NUMBER.get(each.kind, '')}{each.name}{default}{where}"
    _find_records(function.__annotations__.get("return"), records)


def _find_records(hint, records):
    inner = typing.get_args(hint)
    if inspect.isclass(hint) and issubclass(hint, msgspec.Struct) and hint not in records:
        records.add(hint)
        inner = typing.get_type_hints(hint).values()
    for each in inner:
        _find_records(each, records)


def _attributes(kind):
    is_struct = issubclass(kind, msgspec.Struct)
    fields = kind.__struct_fields__ if is_struct else [each.name for each in dataclasses.fields(kind)]
    return [name for name in fields if name[0] != "_"]


def _shown(default):
    if isinstance(default, enum.Enum):
        return default.name
    return repr(default) if isinstance(default, str | int | float | tuple | None) else "..."


def _listed(names):
    return ", ".join(sorted(names)) or "nothing"


def commands(path="anysky", command=cli):
    """Every command by its path, hidden ones too."""
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        names = [name for section in COMMANDS.values() for name in section]
        for name in names if command is cli else command.list_commands(context):
            yield from commands(f"{path} {name}", command.get_command(context, name))


def command_line():
    for path, command in commands():
        yield f"{path} needs {_listed(each.opts[0] for each in command.params if each.required)}"
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        for place, argument in enumerate(arguments, 1):
            yield f"{path} takes {argument.name}{'...' * (argument.nargs < 0)} as argument {place}"
        for option in (each for each in command.params if isinstance(each, click.Option)):
            values = option.type.choices if isinstance(option.type, click.Choice) else ["VALUE"]
            for flag in (*option.opts, *option.secondary_opts):
                if option.is_flag or option.count:
                    yield f"{path} takes {flag}"
                else:
                    yield from (f"{path} takes {flag} {each}{'...' * option.multiple}" for each in values)


def http():
    document = describe(ROUTES)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route, parameters = f"{method.upper()} {path}", operation["parameters"]
            yield f"{route} is {operation['operationId']}, for {operation['x-needs']}"
            yield f"{route} needs {_listed(each['name'] for each in parameters if each['required'])}"
            for each in parameters:
                yield from _schema(f"{route} ?{each['name']}", each["schema"])
            bodies = {"body": operation.get("requestBody", {}), "answer": operation["responses"]["200"]}
            for name, body in bodies.items():
                for content in body.get("content", {}).values():
                    yield from _schema(f"{route} {name}", content["schema"])
    for name, schema in document["components"]["schemas"].items():
        yield from _schema(name, schema)


def files():
    """Keys and their choices. What a value may look like is for the tests of reading."""
    for kind, shapes in FORMATS.items():
        for fact in (each for shape in shapes for each in _schema(kind, shape.schema())):
            key, _, value = fact.partition(" may be ")
            if not _RESOURCES_AGAIN.search(key):
                yield fact if value.startswith('"') else key


def _schema(path, schema):
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield f"{path} may be {schema['$ref'].rpartition('/')[2]}"
    if "enum" in schema:
        yield from (f"{path} may be {json.dumps(value)}" for value in schema["enum"])
    elif kinds := schema.get("type"):
        yield from (f"{path} may be {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds))
    elif not schema.keys() & {"$ref", "anyOf", "oneOf"}:
        yield f"{path} may be anything"
    if schema.get("required"):
        yield f"{path} has {_listed(schema['required'])}"
    for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _schema(path, part)
    for key, part in schema.get("properties", {}).items():
        yield from _schema(f"{path}.{key}", part)
    for place, part in enumerate(schema.get("prefixItems", ())):
        yield from _schema(f"{path}[{place}]", part)
    yield from _schema(f"{path}[]", schema.get("items"))
    yield from _schema(f"{path}.*", schema.get("additionalProperties"))
