"""Variables given on the command line, and in dotenv files."""

import io
import os
from collections import ChainMap
from collections.abc import Iterator

from anysky.errors import InvalidInputError
from anysky.spec.names import check_variable_name
from anysky.spec.problems import Place, Report, one_line, quoted
from anysky.spec.text import MAX_FILE_BYTES, FilePath, TextError, check_text, place_after, read_text


def parse_assignment(text: str) -> tuple[str, str]:
    """`NAME=VALUE`, or a bare `NAME` that takes the caller's value."""
    name, equals, value = text.partition("=")
    return name, _checked_value(name, value if equals else None)


def _checked_value(name: str, value: str | None) -> str:
    check_variable_name(name)
    if value is None and name not in os.environ:
        raise InvalidInputError(f"{quoted(name)} is not set in this shell.", "Export it, or add =VALUE.")
    return check_text(os.environ[name] if value is None else value)


def read_env_file(path: FilePath, report: Report) -> dict[str, str]:
    """Messages never quote a line, which may hold a secret."""
    variables: dict[str, str] = {}
    with report.catching():
        size = 0
        for place, name, value, literal in _assignments(read_text(path), report):
            pieces = [value] if literal else _expand(value, variables, report, place)
            size += sum(map(len, pieces))
            if size > MAX_FILE_BYTES:
                limit = f"the limit of {MAX_FILE_BYTES >> 20} MiB"
                raise TextError(f"With its variables filled in, the file passes {limit}.", None, place)
            try:
                variables[name] = _checked_value(name, "".join(pieces))
            except InvalidInputError as error:
                report.error_at(place, one_line(error))
    return variables


def _assignments(text: str, report: Report) -> Iterator[tuple[Place, str, str, bool]]:
    """Each line's place, name and value, and whether the value is to be taken literally."""
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(text)):
        source = binding.original.string
        line, column = place_after(source[: len(source) - len(source.lstrip())])
        place = (binding.original.line + line - 1, column)
        name, value = binding.key, binding.value
        if name is None and not binding.error:
            continue
        if name and name.isidentifier() and value is not None:
            yield place, name, value, source.partition("=")[2].lstrip().startswith("'")
        elif name and name in os.environ:
            yield place, name, os.environ[name], True
        else:
            message = "Expected NAME=VALUE, or a NAME that is set in this shell. Is each quote closed?"
            report.error_at(place, message)
            if report.full:
                return


def _expand(value: str, earlier: dict[str, str], report: Report, place: Place) -> list[str]:
    """Fill in `${NAME}` and `${NAME:-default}`, from earlier lines or else the caller's variables."""
    from dotenv.variables import Variable, parse_variables

    known = ChainMap(earlier, os.environ)
    atoms = list(parse_variables(value))
    if any(isinstance(atom, Variable) and atom.default is None and atom.name not in known for atom in atoms):
        report.warn_at(place, "A ${...} here is not set, so it is left out. Single quotes keep it as text.")
    return [atom.resolve(known) for atom in atoms]
