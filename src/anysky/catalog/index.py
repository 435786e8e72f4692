"""Keeps each imported price list on disk, so that a new server loads it in milliseconds."""

import contextlib
import hashlib
import os
from pathlib import Path

import msgspec

from anysky.catalog.price_list import PriceList, read_price_list
from anysky.version import __version__
from anysky.whole_files import write_whole

# Raise this whenever importing the same file would give another result.
_FORMAT = 4
_MOST_INDEXES = 100

Stamp = tuple[int, ...]


class _Index(msgspec.Struct):
    made_by: str
    stamp: Stamp
    prices: PriceList


def stamp_of(path: Path) -> Stamp | None:
    """Changes whenever the file does. None if there is no such file."""
    try:
        stat = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return (error.errno or 0,)  # it may exist: reading it will say what is wrong
    return (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)


def replace_file(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content, 0o600)


class IndexFolder:
    """Only a cache: an index that is missing, damaged or cannot be written costs an import and no more."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, cloud: str, source: Path, stamp: Stamp) -> PriceList:
        with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeError):
            index = msgspec.msgpack.decode(self._path(source).read_bytes(), type=_Index)
            if (index.made_by, index.stamp) == (f"{__version__}/{_FORMAT}", stamp):
                return index.prices
        prices = read_price_list(cloud, source)
        self.save(source, stamp, prices)
        return prices

    def save(self, source: Path, stamp: Stamp, prices: PriceList) -> None:
        with contextlib.suppress(OSError):
            index = _Index(f"{__version__}/{_FORMAT}", stamp, prices)
            replace_file(self._path(source), msgspec.msgpack.encode(index))
            newest_first = sorted(self._folder.iterdir(), key=os.path.getmtime, reverse=True)
            for path in newest_first[_MOST_INDEXES:]:
                path.unlink()

    def _path(self, source: Path) -> Path:
        return self._folder / f"{hashlib.sha256(os.fsencode(source)).hexdigest()[:32]}.msgpack"
