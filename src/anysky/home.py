"""Where anysky keeps its files on this computer."""

import errno
import os
from pathlib import Path

from anysky.errors import AnyskyError

_LONGEST_BYTES = 450  # SQLite opens no path over 512


def home_path() -> Path:
    """The state folder, which may not exist yet."""
    return Path(os.path.abspath(os.path.expanduser(os.environ.get("ANYSKY_HOME") or "~/.anysky")))


def ensure_home() -> Path:
    home = home_path()
    if flaw := _flaw_in(home):
        shown = ascii(str(home))[1:-1]
        shown = shown if len(shown) < 100 else f"{shown[:60]}..."
        raise AnyskyError(f"Cannot use {shown} as the state folder: {flaw}.", "Set ANYSKY_HOME to another.")
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name == "posix" and home.stat().st_mode & 0o077:
            home.chmod(0o700)
    except OSError as error:
        raise unusable_home(error) from error
    return home


def unusable_home(error: OSError) -> AnyskyError:
    home = home_path()
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        hint = "Free some space, and run the command again. Machines and their jobs go on meanwhile."
        return AnyskyError(f"The disk that holds {home} is full.", hint)
    cause = "it is a file" if os.path.isfile(home) else error.strerror or str(error)
    hint = "Make it a folder of your own that you can write to, or set ANYSKY_HOME to one."
    return AnyskyError(f"Cannot use {home} as the state folder: {cause}.", hint)


def _flaw_in(home: Path) -> str | None:
    try:
        size = len(os.path.realpath(home).encode())
    except UnicodeError:
        return "its name is not valid UTF-8"
    return f"its path has {size:,} bytes, and may have {_LONGEST_BYTES}" if size > _LONGEST_BYTES else None
