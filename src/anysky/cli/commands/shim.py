"""`anysky shim install` and `remove`."""

import shutil
from pathlib import Path

import click

from anysky.cli.display import output
from anysky.client.setup import shim as files


@click.group()
def shim() -> None:
    """Answer to the name `sky`, for Makefiles and libraries that call SkyPilot."""


@shim.command()
def install() -> None:
    """Add a `sky` command and a `sky` module to this Python environment, unless SkyPilot is in it."""
    command, module = files.install()
    output.success(f"`sky` runs anysky: {command}")
    output.success(f"`import sky` imports anysky: {module}")
    found = shutil.which("sky")
    if found is None:
        output.warn(f"{command.parent} is not on your PATH.")
    elif not files.is_ours(Path(found)):
        output.warn(f"Your PATH finds {found} first, which is not anysky's.")


@shim.command()
def remove() -> None:
    """Remove what `install` added, and nothing else."""
    removed = files.remove()
    for path in removed:
        output.success(f"Removed {path}")
    if not removed:
        output.note("The shim is not installed in this Python environment.")
