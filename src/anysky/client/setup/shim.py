"""The shim's two files, in the Python environment that anysky runs in."""

import importlib.metadata
import importlib.util
import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from anysky.errors import AnyskyError

_MARK = "Written by `anysky shim install`, and removed by `anysky shim remove`."
_MODULE = f'''"""{_MARK}"""

import sys

from anysky._sky import stand_in

stand_in(sys.modules[__name__])
'''
_COMMAND_NAME = "sky.cmd" if os.name == "nt" else "sky"
_SKYPILOT_PACKAGES = ("skypilot", "skypilot-nightly")


def install() -> list[Path]:
    command, module = _command_folders()[0] / _COMMAND_NAME, _module_folders()[0] / "sky.py"
    _refuse_if_taken(command, module)
    texts = {module: _MODULE, command: _command_text()}
    for path in texts:
        if not os.access(path.parent, os.W_OK):
            hint = "Install anysky in a virtual environment of your own, and run this there."
            raise AnyskyError(f"Cannot write to {path.parent}.", hint)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    command.chmod(0o755)
    return [command, module]


def remove() -> list[Path]:
    commands = [folder / _COMMAND_NAME for folder in _command_folders()]
    modules = [folder / "sky.py" for folder in _module_folders()]
    ours = [path for path in dict.fromkeys(commands + modules) if is_ours(path)]
    for path in ours:
        path.unlink(missing_ok=True)
        for compiled in path.parent.glob("__pycache__/sky.*.pyc"):
            compiled.unlink()
    return ours


def is_ours(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _MARK.encode() in file.read(200)
    except OSError:
        return False


def _refuse_if_taken(*paths: Path) -> None:
    for package in _SKYPILOT_PACKAGES:
        if any(importlib.metadata.distributions(name=package)):
            raise AnyskyError(
                f"SkyPilot is installed in this Python environment ({sys.prefix}).",
                f"Remove it with `pip uninstall {package}`, or install anysky in another environment.",
            )
    found = importlib.util.find_spec("sky")
    # A bare folder called sky, which has no origin, gives way to any module.
    importable = [Path(found.origin)] if found and found.origin else []
    for path in (*importable, *paths):
        if os.path.lexists(path) and not is_ours(path):
            raise AnyskyError(
                f"{path} exists, and is not anysky's.", "Move it away first. Nothing was changed."
            )


def _command_folders() -> list[Path]:
    """First, beside the `anysky` that was run: pipx and uv link only that into a folder on the PATH."""
    called = Path(shutil.which(sys.argv[0]) or sys.argv[0]).absolute()
    beside = [called.parent] if called.stem == "anysky" else []
    on_path = [Path(found).parent for found in [shutil.which("anysky")] if found]
    scripts = Path(sysconfig.get_path("scripts"))
    return [
        *beside,
        scripts,
        *(each for each in on_path if (each / "anysky").resolve().parent == scripts.resolve()),
    ]


def _module_folders() -> list[Path]:
    """Outside a virtual environment, `pip install --user` may have put anysky in another than the usual."""
    own = Path(str(importlib.metadata.distribution("anysky").locate_file("")))
    usual = Path(sysconfig.get_path("purelib"))
    return [usual, own] if sys.prefix != sys.base_prefix else [own, usual]


def _command_text() -> str:
    if os.name == "nt":
        return f'@rem {_MARK}\n@"{sys.executable}" -P -m anysky %*\n'
    return f'#!/bin/sh\n# {_MARK}\nexec {shlex.quote(sys.executable)} -P -m anysky "$@"\n'
