"""Installs and removes shell completion."""

import os
import shlex
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from anysky.cli.display.output import success
from anysky.errors import InvalidInputError
from anysky.home import ensure_home, home_path
from anysky.whole_files import write_whole

_MARK = b"# anysky completion"
_START_UP_FILES = {"bash": "~/.bashrc", "zsh": "~/.zshrc", "fish": "~/.config/fish/config.fish"}
_PREAMBLES = {"zsh": "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -u }\n"}


def install(cli: click.Command, choice: str) -> None:
    """Saves the script once, so that a new shell does not have to run anysky."""
    shell = _shell(choice)
    completion = get_completion_class(shell)
    assert completion is not None
    script = ensure_home() / f"completion.{shell}"
    script.write_text(_PREAMBLES.get(shell, "") + completion(cli, {}, "anysky", "_ANYSKY_COMPLETE").source())
    quoted = os.fsencode(shlex.quote(str(script)))
    file = _rewrite(shell, b"test -f %s && source %s  %s\n" % (quoted, quoted, _MARK))
    success(f"Added completion to {file}. It works in new shells.")


def uninstall(_cli: click.Command, choice: str) -> None:
    shell = _shell(choice)
    (home_path() / f"completion.{shell}").unlink(missing_ok=True)
    success(f"Removed completion from {_rewrite(shell, b'')}.")


def _shell(choice: str) -> str:
    shell = os.path.basename(os.environ.get("SHELL", "")) if choice == "auto" else choice
    if shell not in _START_UP_FILES:
        raise InvalidInputError("Cannot tell your shell from $SHELL.", "Name it: bash, zsh or fish.")
    return shell


def _rewrite(shell: str, line: bytes) -> Path:
    file = Path(os.path.expanduser(_START_UP_FILES[shell]))
    before = file.read_bytes() if file.exists() else b""
    kept = b"".join(each for each in before.splitlines(keepends=True) if not each.rstrip().endswith(_MARK))
    after = kept + (b"\n" if line and kept and not kept.endswith(b"\n") else b"") + line
    if after != before:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, after)
    return file
