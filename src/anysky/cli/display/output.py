"""Printing. Results go to standard output; progress, notes and errors to standard error."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click
import msgspec

from anysky.api.phrases import duration
from anysky.errors import AnyskyError
from anysky.spec.resources import Autostop

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """Text from users and nodes must not drive the terminal."""
    return _CONTROL.sub("?", text)


def styled(text: str, **style: Any) -> str:
    """click drops the style where there is no terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, **style)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, err: bool = False) -> None:
    cells = [[re.sub(r"[\n\t]", " ", plain(str(cell))) for cell in row] for row in (headers, *rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(headers))]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    click.echo("\n".join([styled(lines[0], bold=True), *lines[1:]]), err=err)


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))


def write_bytes(data: bytes) -> None:
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        error.filename = "standard output"
        raise


def note(text: str) -> None:
    click.echo(plain(text), err=True)


def success(text: str) -> None:
    click.echo(f"{styled(mark('✓', '+'), fg='green')} {plain(text)}", err=True)


def warn(text: str) -> None:
    click.echo(f"{styled('!', fg='yellow')} {plain(text)}", err=True)


def failure(text: str) -> None:
    click.echo(f"{styled(mark('✗', 'x'), fg='red')} {plain(text)}", err=True)


def print_error(error: Exception) -> None:
    message, hint = str(error), None
    if isinstance(error, AnyskyError):
        message, hint = error.message, error.hint
    elif isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}."
    elif isinstance(error, OSError) and error.strerror:
        message = f"{error.strerror}."
    elif isinstance(error, UnicodeError):
        message = "An argument or variable is not valid UTF-8."
    click.echo(f"{styled('Error:', fg='red', bold=True)} {plain(message)}", err=True)
    if hint:
        note(hint)


def next_steps(steps: Sequence[tuple[str, str]]) -> None:
    """Commands that the user may want next, each with what it does."""
    width = max(len(command) for command, _ in steps)
    for command, purpose in steps:
        click.echo(f"  {command.ljust(width)}  {styled(purpose, dim=True)}", err=True)


def confirm(question: str, yes: bool, default: bool = True) -> None:
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise AnyskyError(f"There is no terminal to ask: {question}", "Add -y to agree.")
    click.confirm(plain(question), default=default, abort=True, err=True)


def describe_autostop(autostop: Autostop) -> str:
    when = f"after {duration(autostop.idle_seconds)} idle" if autostop.idle_seconds else "once it is idle"
    later = f", and be deleted {duration(autostop.down_after)} later" if autostop.down_after else ""
    return f"will {'be deleted' if autostop.down else 'stop'} {when}{later}"


def mark(symbol: str, ascii_stand_in: str) -> str:
    return symbol if "utf" in (getattr(sys.stderr, "encoding", None) or "").lower() else ascii_stand_in


def read_secret(label: str, *, twice: bool = False, to_the_end: bool = False) -> str:
    """Unseen from a terminal. Otherwise a line of the input or all of it, without its last line break."""
    if sys.stdin.isatty():
        return str(click.prompt(label, hide_input=True, confirmation_prompt=twice, err=True))
    text = sys.stdin.read() if to_the_end else sys.stdin.readline()
    if not (text := text.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")):
        raise AnyskyError(
            f"There is no terminal to ask, and the input has no {label.split()[-1].lower()}.", "Pipe it in."
        )
    return text
