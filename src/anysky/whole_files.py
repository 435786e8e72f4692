"""Writes a file whole or not at all, so that a full disk or Ctrl-C leaves the one before."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path | str, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A link is followed, and a file that exists keeps its mode. An OSError names the file."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with contextlib.suppress(FileNotFoundError):
                draft.chmod(target.stat().st_mode & 0o777)
            yield file
        draft.replace(target)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_whole(path: Path | str, content: bytes, mode: int = 0o666) -> None:
    with replacing(path, mode) as file:
        file.write(content)
