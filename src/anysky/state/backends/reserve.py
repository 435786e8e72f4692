"""Room that is kept on the database's disk, so that machines can be listed and given back once it is full."""

import contextlib
import os
import shutil
from pathlib import Path

_BYTES = 4 * 1024 * 1024
# A piece at a time, since whatever has filled the disk may take what is freed.
_PIECE_BYTES = _BYTES // 8


class Reserve:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "reserve"

    def top_up(self) -> None:
        with contextlib.suppress(OSError):
            if self._free_bytes() > 2 * _BYTES:
                with self._file.open("ab") as file:
                    file.write(os.urandom(max(0, _BYTES - file.tell())))  # zeros would be compressed away

    def release(self) -> bool:
        """False once nothing is left."""
        with contextlib.suppress(OSError):
            if size := self._file.stat().st_size:
                os.truncate(self._file, max(0, size - _PIECE_BYTES))
                return True
        return False

    def release_if_tight(self) -> None:
        if self.is_tight():
            self.release()

    def is_tight(self) -> bool:
        return self._free_bytes() < _PIECE_BYTES // 2

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._file.parent).free
