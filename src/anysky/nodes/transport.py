"""How the server runs a command on a node."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from anysky.agent.protocol.link import Writer

_MAX_ERROR_BYTES = 4096


class Unreachable(Exception):
    """The node cannot be used now. That says nothing about what is running on it.

    `lasting` means that trying again will not help until someone changes something.
    """

    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting


class Output(Protocol):
    async def read(self, n: int = -1) -> bytes: ...

    async def readexactly(self, n: int) -> bytes: ...


class Process(Writer, Protocol):
    """A running command. `close` lets go of it, and of all that the transport holds for it."""

    @property
    def output(self) -> Output: ...

    def write_eof(self) -> None: ...

    async def outcome(self) -> tuple[int | None, str]:
        """The exit code, None if the connection broke first, and the end of standard error."""


class Transport(Protocol):
    async def start(self, argv: Sequence[str]) -> Process:
        """Raises Unreachable."""


@dataclass(frozen=True, kw_only=True)
class Site:
    """A machine, and where on it anysky keeps its files."""

    transport: Transport
    folder: str = ".anysky/host"  # absolute, or below the user's home
    python: str = "/usr/bin/python3"  # tried first
    is_shared: bool  # a machine that anysky did not create
    is_held: bool = False  # the node's main process is a holder, which alone may start the agent


async def last_errors(errors: Output) -> str:
    kept = b""
    with contextlib.suppress(Exception):
        while data := await errors.read(_MAX_ERROR_BYTES):
            kept = (kept + data)[-_MAX_ERROR_BYTES:]
    return kept.decode(errors="replace").strip()


async def hear_out(child_input: asyncio.StreamWriter) -> None:
    """A child may exit with input unread. Python 3.11 logs that broken pipe unless someone waits for it."""
    with contextlib.suppress(OSError):
        await child_input.wait_closed()


class ChildTransport:
    """Runs commands on this computer, with the given environment and nothing else."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment

    async def start(self, argv: Sequence[str]) -> Process:
        pipe = asyncio.subprocess.PIPE
        try:
            child = await asyncio.create_subprocess_exec(
                *argv, stdin=pipe, stdout=pipe, stderr=pipe, env=self._environment, start_new_session=True
            )
        except OSError as error:
            raise Unreachable(f"cannot run {argv[0]}: {error.strerror}") from error
        return _Child(child)


class _Child:
    def __init__(self, child: asyncio.subprocess.Process) -> None:
        assert child.stdin and child.stdout and child.stderr
        self._child = child
        self._input = child.stdin
        self.output: Output = child.stdout
        self._errors = asyncio.ensure_future(last_errors(child.stderr))
        self._input_closed = asyncio.ensure_future(hear_out(child.stdin))

    def write(self, data: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(data)

    def write_eof(self) -> None:
        self._input.close()

    async def outcome(self) -> tuple[int | None, str]:
        return await self._child.wait(), await self._errors

    def close(self) -> None:
        self._input.close()
        if self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self._child.terminate()
