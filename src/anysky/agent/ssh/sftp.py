"""An SFTP server on standard input and output: version 3, with the extensions that OpenSSH's clients use."""

from __future__ import annotations

import errno
import itertools
import os
import stat
import struct
import sys
import time
from typing import Any, Callable, Iterator

_VERSION, _STATUS, _HANDLE, _DATA, _NAME, _ATTRIBUTES, _EXTENDED_REPLY = 2, 101, 102, 103, 104, 105, 201
_INIT = 1
_OK, _END_OF_FILE, _NO_SUCH_FILE, _DENIED, _FAILURE, _BAD_MESSAGE, _UNSUPPORTED = 0, 1, 2, 3, 4, 5, 8
_STATUS_OF = {
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR, errno.ELOOP), _NO_SUCH_FILE),
    **dict.fromkeys((errno.EPERM, errno.EACCES), _DENIED),
}
_HAS_SIZE, _HAS_OWNER, _HAS_MODE, _HAS_TIMES = 1, 2, 4, 8
_ACCESS = (os.O_RDONLY, os.O_RDONLY, os.O_WRONLY, os.O_RDWR)
_OPEN_FLAGS = {4: os.O_APPEND, 8: os.O_CREAT, 16: os.O_TRUNC, 32: os.O_EXCL}
_MAX_PACKET_BYTES = 256 * 1024
_MAX_DATA_BYTES = _MAX_PACKET_BYTES - 1024
_NAMES_PER_REPLY = 100


def main() -> int:
    server, reader, writer = Server(), sys.stdin.buffer, sys.stdout.buffer
    while len(header := reader.read(4)) == 4:
        size = int.from_bytes(header, "big")
        if not 5 <= size <= _MAX_PACKET_BYTES or len(packet := reader.read(size)) < size:
            print("sftp: a damaged packet arrived", file=sys.stderr)
            return 1
        writer.write(_text(server.answer(packet)))
        writer.flush()
    return 0


class Fields:
    """A request's fields, read in order."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def take(self, layout: str) -> Any:
        values = struct.unpack_from("!" + layout, self._data, self._at)
        self._at += struct.calcsize("!" + layout)
        return values if len(values) > 1 else values[0]

    def text(self) -> bytes:
        value: bytes = self.take(f"{self.take('I')}s")
        return value

    def attributes(self) -> dict[int, Any]:
        present = self.take("I")
        layouts = {_HAS_SIZE: "Q", _HAS_OWNER: "II", _HAS_MODE: "I", _HAS_TIMES: "II"}
        return {flag: self.take(layout) for flag, layout in layouts.items() if present & flag}


class Server:
    def __init__(self) -> None:
        self._files: dict[bytes, int] = {}
        self._listings: dict[bytes, Iterator[bytes]] = {}
        self._handles = (b"%d" % number for number in itertools.count())
        self._requests: dict[int, Callable[[Fields], tuple[int, bytes] | None]] = {
            3: self._open,
            4: self._close,
            5: self._read,
            6: self._write,
            7: lambda fields: (_ATTRIBUTES, _attributes(os.lstat(fields.text()))),
            8: lambda fields: (_ATTRIBUTES, _attributes(os.fstat(self._files[fields.text()]))),
            9: lambda fields: _change(fields.text(), fields.attributes()),
            10: lambda fields: _change(self._files[fields.text()], fields.attributes()),
            11: self._open_folder,
            12: self._read_folder,
            13: lambda fields: os.unlink(fields.text()),
            14: lambda fields: os.mkdir(fields.text(), fields.attributes().get(_HAS_MODE, 0o777) & 0o7777),
            15: lambda fields: os.rmdir(fields.text()),
            16: lambda fields: _one_name(_real_path(fields.text())),
            17: lambda fields: (_ATTRIBUTES, _attributes(os.stat(fields.text()))),
            18: _rename_if_free,
            19: lambda fields: _one_name(os.readlink(fields.text())),
            20: lambda fields: os.symlink(
                fields.text(), fields.text()
            ),  # in OpenSSH's order, not the draft's
            200: lambda fields: self._extensions.get(fields.text(), _unsupported)(fields),
        }
        self._extensions: dict[bytes, Callable[[Fields], tuple[int, bytes] | None]] = {
            b"posix-rename@openssh.com": lambda fields: os.replace(fields.text(), fields.text()),
            b"hardlink@openssh.com": lambda fields: os.link(fields.text(), fields.text()),
            b"fsync@openssh.com": lambda fields: os.fsync(self._files[fields.text()]),
            b"expand-path@openssh.com": lambda fields: _one_name(
                _real_path(os.path.expanduser(fields.text()))
            ),
            b"statvfs@openssh.com": _free_space,
            b"limits@openssh.com": _limits,
        }

    def answer(self, packet: bytes) -> bytes:
        if packet[0] == _INIT:
            offered = (_text(name) + _text(b"2" if b"statvfs" in name else b"1") for name in self._extensions)
            return struct.pack("!BI", _VERSION, 3) + b"".join(offered)
        try:
            reply = self._requests.get(packet[0], _unsupported)(Fields(packet[5:])) or _status(_OK, "Success")
        except OSError as error:
            reply = _status(_STATUS_OF.get(error.errno or 0, _FAILURE), error.strerror or str(error))
        except KeyError:
            reply = _status(_FAILURE, "No such handle")
        except (struct.error, ValueError, OverflowError):
            reply = _status(_BAD_MESSAGE, "Bad message")
        return bytes([reply[0]]) + packet[1:5] + reply[1]

    def _open(self, fields: Fields) -> tuple[int, bytes]:
        path, wishes, mode = fields.text(), fields.take("I"), fields.attributes().get(_HAS_MODE, 0o666)
        flags = _ACCESS[wishes & 3] | sum(flag for wish, flag in _OPEN_FLAGS.items() if wishes & wish)
        handle = next(self._handles)
        self._files[handle] = os.open(path, flags, mode & 0o7777)
        return _HANDLE, _text(handle)

    def _close(self, fields: Fields) -> None:
        handle = fields.text()
        if self._listings.pop(handle, None) is None:
            os.close(self._files.pop(handle))

    def _read(self, fields: Fields) -> tuple[int, bytes]:
        descriptor, (offset, size) = self._files[fields.text()], fields.take("QI")
        data = os.pread(descriptor, min(size, _MAX_DATA_BYTES), offset)
        return (_DATA, _text(data)) if data or not size else _status(_END_OF_FILE, "End of file")

    def _write(self, fields: Fields) -> None:
        descriptor, offset, data = self._files[fields.text()], fields.take("Q"), fields.text()
        while data:
            written = os.pwrite(descriptor, data, offset)
            data, offset = data[written:], offset + written

    def _open_folder(self, fields: Fields) -> tuple[int, bytes]:
        path, handle = fields.text(), next(self._handles)
        self._listings[handle] = _listing(path, [b".", b"..", *os.listdir(path)])
        return _HANDLE, _text(handle)

    def _read_folder(self, fields: Fields) -> tuple[int, bytes]:
        names = list(itertools.islice(self._listings[fields.text()], _NAMES_PER_REPLY))
        if not names:
            return _status(_END_OF_FILE, "End of file")
        return _NAME, struct.pack("!I", len(names)) + b"".join(names)


def _listing(path: bytes, names: list[bytes]) -> Iterator[bytes]:
    for name in names:
        try:
            found = os.lstat(os.path.join(path, name))
        except OSError:
            continue
        owner, changed = f"{found.st_uid:<8} {found.st_gid:<8}", time.localtime(_seconds(found.st_mtime))
        line = f"{stat.filemode(found.st_mode)} {found.st_nlink:4} {owner} {found.st_size:8} "
        line += time.strftime("%b %d %H:%M ", changed)
        yield _text(name) + _text(line.encode() + name) + _attributes(found)


def _change(target: bytes | int, wishes: dict[int, Any]) -> None:
    if _HAS_SIZE in wishes:
        os.truncate(target, wishes[_HAS_SIZE])
    if _HAS_OWNER in wishes:
        os.chown(target, *wishes[_HAS_OWNER])
    if _HAS_MODE in wishes:
        os.chmod(target, wishes[_HAS_MODE] & 0o7777)
    if _HAS_TIMES in wishes:
        os.utime(target, wishes[_HAS_TIMES])


def _rename_if_free(fields: Fields) -> None:
    old, new = fields.text(), fields.text()
    if os.path.lexists(new):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    os.rename(old, new)


def _real_path(path: bytes) -> bytes:
    """Only its last part may be missing."""
    real = os.path.realpath(path or b".")
    os.stat(os.path.dirname(real))
    return real


def _free_space(fields: Fields) -> tuple[int, bytes]:
    found = os.statvfs(fields.text())
    return _EXTENDED_REPLY, struct.pack("!11Q", *found[:8], 0, found.f_flag & 3, found.f_namemax)


def _limits(_fields: Fields) -> tuple[int, bytes]:
    return _EXTENDED_REPLY, struct.pack("!4Q", _MAX_PACKET_BYTES, _MAX_DATA_BYTES, _MAX_DATA_BYTES, 0)


def _unsupported(_fields: Fields) -> tuple[int, bytes]:
    return _status(_UNSUPPORTED, "Operation unsupported")


def _status(code: int, message: str) -> tuple[int, bytes]:
    return _STATUS, struct.pack("!I", code) + _text(message.encode()) + _text(b"en")


def _one_name(name: bytes) -> tuple[int, bytes]:
    return _NAME, struct.pack("!I", 1) + _text(name) + _text(name) + struct.pack("!I", 0)


def _attributes(found: os.stat_result) -> bytes:
    present, times = _HAS_SIZE | _HAS_OWNER | _HAS_MODE | _HAS_TIMES, (found.st_atime, found.st_mtime)
    return struct.pack(
        "!IQIIIII", present, found.st_size, found.st_uid, found.st_gid, found.st_mode, *map(_seconds, times)
    )


def _seconds(moment: float) -> int:
    return min(max(int(moment), 0), 0xFFFFFFFF)


def _text(value: bytes) -> bytes:
    return struct.pack("!I", len(value)) + value
