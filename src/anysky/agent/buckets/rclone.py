"""Running rclone against one bucket, whose credentials lie in a file that only this user can read."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import subprocess
from typing import Any, AsyncGenerator

from anysky.agent import folder
from anysky.agent.protocol.link import Refusal
from anysky.agent.protocol.messages import Grant

REMOTE = "bucket"
CONTROL_SOCKET = "control.sock"
_CONFIG = "rclone.conf"
_CONTROL_SECONDS = 10
_LONGEST_LINE = 1024 * 1024
_LONGEST_CAUSE = 400


class Rclone:
    def __init__(self, program: str, place: str, grant: Grant) -> None:
        """`place` is a folder of its own, relative to the node's, so that its socket's path is short."""
        self.program = program
        self.place = place
        self.source = f"{REMOTE}:{grant['root']}"
        os.makedirs(place, mode=0o700, exist_ok=True)
        store_grant(place, grant)

    def command(self, *arguments: str) -> list[str]:
        config = os.path.abspath(os.path.join(self.place, _CONFIG))
        return [self.program, "--config", config, "--use-json-log", "--use-server-modtime", *arguments]

    @property
    def environment(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if not name.startswith("RCLONE_")}

    async def run(self, *arguments: str) -> AsyncGenerator[dict[str, Any], None]:
        """Its log records, and its other output as `{"line": …}`. Closing the generator ends it."""
        process = await asyncio.create_subprocess_exec(
            *self.command(*arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self.environment,
            limit=_LONGEST_LINE,
        )
        assert process.stdout is not None
        cause = None
        try:
            async for line in process.stdout:
                record = parse(line)
                cause = cause or cause_in(record)
                yield record
            if await process.wait() != 0:
                raise Refusal("failed", cause or f"rclone exited with code {process.returncode}")
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()


def store_grant(place: str, grant: Grant) -> None:
    lines = [f"{name} = {' '.join(value.splitlines())}\n" for name, value in grant["backend"].items()]
    folder.write_file(os.path.join(place, _CONFIG), "".join([f"[{REMOTE}]\n", *lines]).encode())


def parse(line: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        record = json.loads(line)
        if isinstance(record, dict) and "level" in record:
            return record
    return {"line": line.decode(errors="replace").strip()}


def cause_in(record: dict[str, Any]) -> str | None:
    if record.get("level") not in ("error", "critical", "fatal") or "stats" in record:
        return None
    # A URL's query may be a signature.
    text = re.sub(r"(https?://[^\s?\"]+)\?[^\s\"]+", r"\1", " ".join(str(record.get("msg", "")).split()))
    return re.sub(r" (RequestID|HostID): [^,]*,", "", text)[:_LONGEST_CAUSE]


async def control(place: str, method: str, **parameters: object) -> dict[str, Any]:
    """Calls the remote-control API of the rclone that runs in `place`. Raises OSError."""

    async def call() -> bytes:
        reader, writer = await asyncio.open_unix_connection(os.path.join(place, CONTROL_SOCKET))
        with contextlib.closing(writer):
            body = json.dumps(parameters).encode()
            head = f"POST /{method} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
            writer.write(f"{head}\r\n\r\n".encode() + body)
            return await reader.read()

    try:
        head, _, body = (await asyncio.wait_for(call(), _CONTROL_SECONDS)).partition(b"\r\n\r\n")
    except asyncio.TimeoutError:
        raise OSError(f"rclone did not answer within {_CONTROL_SECONDS} s") from None
    if head.split()[1:2] != [b"200"]:
        raise OSError(f"rclone refused {method}")  # its reply repeats the parameters, which may be secret
    reply: dict[str, Any] = json.loads(body)
    return reply
