"""How this node learns that it is about to be taken back: over HTTP, from a file, or from its holder."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import re

from anysky.agent.protocol.messages import NoticePoll, NoticeSource

# A holder writes the file, which may say "SECONDS CAUSE", and then a byte to the pipe.
NOTICE = "notice"
NOTICE_PIPE = "notice.pipe"
# Azure's first answer can take two minutes.
_ANSWER_SECONDS = 130
_CONNECT_SECONDS = 2
_MAX_ANSWER_BYTES = 64 * 1024

log = logging.getLogger(__name__)


async def await_notice(source: NoticeSource) -> tuple[str, float]:
    """Its cause, and the seconds that are left."""
    if source["poll"] is not None:
        await _poll(source["poll"])
        return source["cause"], source["seconds"]
    seconds, _, cause = (await _hear_from_holder()).strip().partition(" ")
    return (cause, float(seconds)) if seconds.isdigit() else (source["cause"], source["seconds"])


def let_holder_go() -> None:
    """A holder that is told to end waits for as long as the pipe is there."""
    for name in (NOTICE_PIPE, NOTICE):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name)


async def _hear_from_holder() -> str:
    loop, rung = asyncio.get_running_loop(), asyncio.Event()
    with contextlib.suppress(FileExistsError):
        os.mkfifo(NOTICE_PIPE, 0o600)
    pipe = os.open(NOTICE_PIPE, os.O_RDWR | os.O_NONBLOCK)
    loop.add_reader(pipe, rung.set)
    try:
        if not os.path.exists(NOTICE):  # or it came while no agent was running
            await rung.wait()
    finally:
        loop.remove_reader(pipe)
        os.close(pipe)
    with contextlib.suppress(FileNotFoundError), open(NOTICE, errors="replace") as file:
        return file.read()
    return ""


async def _poll(poll: NoticePoll) -> None:
    headers, trouble = None, None
    while True:
        try:
            headers = headers or await _headers(poll)
            status, body = await _ask("GET", poll["url"], headers)
            if status == 200 and re.search(poll["pattern"], body):
                return
            if status in (401, 403):  # the token has expired
                headers = None
        except (OSError, ValueError, asyncio.TimeoutError) as error:
            if repr(error) != trouble:
                trouble = repr(error)
                log.warning("cannot ask %s for a notice of preemption: %s", poll["url"], trouble)
        await asyncio.sleep(poll["every_seconds"])


async def _headers(poll: NoticePoll) -> dict[str, str]:
    token = poll["token"]
    if token is None:
        return poll["headers"]
    status, body = await _ask("PUT", token["url"], token["headers"])
    if status != 200 or len(body.split()) != 1:
        raise ValueError(f"the request for a token got status {status}")
    return {**poll["headers"], token["sent_as"]: body.strip()}


async def _ask(method: str, url: str, headers: dict[str, str]) -> tuple[int, str]:
    """By hand, since urllib would need a thread, heed proxies, and add megabytes to every spot node."""
    if url.startswith("file://"):
        with contextlib.suppress(FileNotFoundError), open(url[len("file://") :], errors="replace") as file:
            return 200, file.read(_MAX_ANSWER_BYTES)
        return 404, ""
    parts = re.fullmatch(r"http://((\[[^\]]+\]|[^/:]+)(?::(\d+))?)(/.*)", url)
    if parts is None:
        raise ValueError("it is not a plain HTTP address")
    place, host, port, path = parts.groups()
    connecting = asyncio.open_connection(host.strip("[]"), int(port or 80))
    reader, writer = await asyncio.wait_for(connecting, _CONNECT_SECONDS)
    with contextlib.closing(writer):
        fields = {"Host": place, "Content-Length": "0", **headers}
        lines = [f"{method} {path} HTTP/1.0", *(f"{name}: {value}" for name, value in fields.items())]
        writer.write("\r\n".join([*lines, "", ""]).encode())
        answer = await asyncio.wait_for(_to_the_end(reader), _ANSWER_SECONDS)
    head, _, body = answer.decode(errors="replace").partition("\r\n\r\n")
    return int("".join(head.split()[1:2])), body


async def _to_the_end(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.readexactly(_MAX_ANSWER_BYTES)
    except asyncio.IncompleteReadError as end:
        return end.partial
