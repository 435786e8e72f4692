"""A job's log on the head: the ranks' output merged by line, with a checkpoint that survives a crash."""

from __future__ import annotations

import asyncio
import json
import os
import re
from typing import AsyncIterator

from anysky.agent.changes import Changes
from anysky.agent.protocol.link import CHUNK_BYTES

# An unfinished line, such as a progress bar, is shown after this long.
_UNFINISHED_LINE_SECONDS = 0.5
_LONE_RETURN = re.compile(rb"\r(?=[^\n])")


class JobLog:
    """Readers see only checkpointed bytes, so what a crash rolls back was never sent."""

    def __init__(self, job_folder: str) -> None:
        self._path = os.path.join(job_folder, "log")
        self._checkpoint_path = os.path.join(job_folder, "log.checkpoint")
        self._files: tuple[int, int] | None = None
        self._changes = Changes()
        self._closed = False
        self.lost_bytes = 0
        try:
            with open(self._checkpoint_path, "rb") as file:
                self._size, self._offsets, self._open_line = json.loads(file.readline())
            self._size = min(self._size, os.path.getsize(self._path))
        except (OSError, ValueError):
            self._size, self._offsets, self._open_line = 0, {}, None

    def offset(self, source: str) -> int:
        """How much of a rank's output is in the log."""
        return int(self._offsets.get(source, 0))

    def append(self, source: str, prefix: bytes, data: bytes) -> None:
        ends_line = data.endswith(b"\n")
        text = data
        if prefix:
            text = data[:-1].replace(b"\n", b"\n" + prefix) + data[-1:]
            if b"\r" in text:  # a progress bar would write over the prefix
                text = _LONE_RETURN.sub(lambda _: b"\r" + prefix, text)
        if self._open_line != source:
            text = (b"\n" if self._open_line else b"") + prefix + text
        self._offsets[source] = self.offset(source) + len(data)
        size, open_line = self._size + len(text), None if ends_line else source
        try:
            log, checkpoint = self._open()
            while text:
                text = text[os.pwrite(log, text, size - len(text)) :]
            os.pwrite(checkpoint, json.dumps([size, self._offsets, open_line]).encode() + b"\n", 0)
        except OSError:
            self.lost_bytes += len(data)  # waiting for room would hold the verdict back, and autostop with it
        else:
            self._size, self._open_line = size, open_line
            self._changes.announce()

    def close(self) -> None:
        self._closed = True
        for descriptor in self._files or ():
            os.close(descriptor)
        self._files = None
        self._changes.announce()

    async def read(self, offset: int) -> AsyncIterator[bytes]:
        await self._changes.until(lambda: self._size or self._closed)
        if not self._size:
            return
        with open(self._path, "rb", buffering=0) as file:
            while offset < self._size or not self._closed:
                if offset >= self._size:
                    await self._changes.wait()
                    continue
                data = os.pread(file.fileno(), min(CHUNK_BYTES, self._size - offset), offset)
                if not data:
                    return
                offset += len(data)
                yield data

    def _open(self) -> tuple[int, int]:
        if self._files is None:
            flags = os.O_WRONLY | os.O_CREAT
            self._files = os.open(self._path, flags, 0o600), os.open(self._checkpoint_path, flags, 0o600)
        return self._files


class LineWriter:
    """Holds back one rank's unfinished line, so that ranks do not cut into each other's lines."""

    def __init__(self, log: JobLog, source: str, prefix: bytes) -> None:
        self._log = log
        self._source = source
        self._prefix = prefix
        self._held = b""
        self._timer: asyncio.TimerHandle | None = None

    def write(self, data: bytes) -> None:
        data = self._held + data
        cut = data.rfind(b"\n") + 1
        if not self._prefix or len(data) - cut > CHUNK_BYTES:
            cut = len(data)
        if cut:
            self._cancel_timer()
            self._log.append(self._source, self._prefix, data[:cut])
        self._held = data[cut:]
        if self._held and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_UNFINISHED_LINE_SECONDS, self.flush)

    def flush(self) -> None:
        self._cancel_timer()
        if self._held:
            self._log.append(self._source, self._prefix, self._held)
            self._held = b""

    def discard(self) -> None:
        """What was held is not in the checkpoint, so the rank will send it again."""
        self._cancel_timer()
        self._held = b""

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
