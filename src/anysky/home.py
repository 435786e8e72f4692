"""Where anysky keeps its files on this computer."""

import errno
import os
from pathlib import Path

from anysky.errors import AnyskyError

_LONGEST_BYTES = 450  # SQLite opens no path over 512
_LONGEST_NAME_BYTES = 255


def home_path() -> Path:
    """The state folder, which may not exist yet."""
    home = os.path.abspath(os.path.expanduser(os.environ.get("ANYSKY_HOME") or "~/.anysky"))
    _refuse_if_unfit(home)
    return Path(home)


def ensure_home() -> Path:
    home = home_path()
    _refuse_if_unfit(os.path.realpath(home))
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


def _refuse_if_unfit(home: str) -> None:
    if flaw := _flaw_in(home):
        shown = ascii(home)[1:-1]
        shown = shown if len(shown) < 100 else f"{shown[:60]}..."
        raise AnyskyError(f"Cannot use {shown} as the state folder: {flaw}.", "Set ANYSKY_HOME to another.")


def _flaw_in(home: str) -> str | None:
    try:
        path = home.encode()
    except UnicodeError:
        return "its name is not valid UTF-8"
    if len(path) > _LONGEST_BYTES:
        return f"its path has {len(path):,} bytes, and may have {_LONGEST_BYTES}"
    if max(map(len, path.split(os.sep.encode()))) > _LONGEST_NAME_BYTES:
        return f"a name in its path has more than {_LONGEST_NAME_BYTES} bytes"
    return None
