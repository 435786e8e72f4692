"""Runs the agent on a node, sending it there first if it is missing. Likewise a Python, if it has none."""

import asyncio
import contextlib
import json
from typing import Any

from anysky.agent.folder import NO_LOCKS_EXIT, TOOLS
from anysky.agent.protocol.marks import GREETING
from anysky.agent.tools.download import NotFetched
from anysky.agent.tools.pins import find_pin, platform_name
from anysky.nodes.bundle import agent_bundle
from anysky.nodes.depot import Depot
from anysky.nodes.transport import Process, Site, Unreachable

_NOT_INSTALLED = 97
_NO_PYTHON = 98
_MAX_BANNER_BYTES = 64 * 1024
_START_SECONDS = 60
_SEND_PYTHON_SECONDS = 600

_sending: set[asyncio.Task[None]] = set()


def _script(text: str) -> list[str]:
    """On one line and without `!` or a backslash, so that csh and fish pass it to sh unchanged."""
    prelude = "folder=$1; case $folder in /*) ;; *) folder=$HOME/$folder;; esac; agent=$folder/$2; shift 2; "
    return ["/bin/sh", "-c", prelude + " ".join(text.split()), "sh"]


_RUN = _script(f"""
    [ -f "$agent" ] && [ -f "$folder/python" ] && read -r python <"$folder/python" && [ -x "$python" ]
        || exit {_NOT_INSTALLED};
    cd "$folder" && exec "$python" -I -S "$agent" "$@"
""")

# From `/`, so that no `.python-version` in the home has a say in what `python3` is.
_INSTALL = _script(f"""
    umask 077; mkdir -p "$folder" && cat >"$agent.$$" && [ $(wc -c <"$agent.$$") -eq $2 ] && cd / || exit 1;
    for python in "$1" python3 {" ".join(f"python3.{minor}" for minor in range(15, 7, -1))} python
            "$folder"/{TOOLS}/python-????????????/bin/python3; do
        "$python" -I -S "$agent.$$" install >"$folder/python.$$" 2>/dev/null
            && mv "$folder/python.$$" "$folder/python" && exec mv "$agent.$$" "$agent";
    done;
    rm -f "$agent.$$" "$folder/python.$$";
    getconf GNU_LIBC_VERSION >/dev/null 2>&1 || {{ ls /lib/ld-musl-* >/dev/null 2>&1 && libc=musl; }};
    echo >&2; echo $(uname -s) $(uname -m) ${{libc:-other}} >&2; exit {_NO_PYTHON}
""")

# As the agent's own store does it, so that a task that wants this Python finds it there.
_UNPACK_PYTHON = _script(f"""
    umask 077; mkdir -p "$folder/{TOOLS}" && cd "$folder/{TOOLS}" && draft=$(mktemp -d "$1.XXXXXX") || exit 1;
    tar -xzof - -C "$draft" --strip-components=1 && "$draft/bin/python3" -I -S -c "import ssl"
        || {{ rm -rf "$draft"; exit 1; }};
    [ -e "$1" ] || {{ rm -f "$1"; ln -sn "$draft" "$1" 2>/dev/null; }};
    [ "$1" -ef "$draft" ] || rm -rf "$draft"
""")


class _NoPython(Exception):
    """Its argument is the node's platform."""


async def start_agent(
    site: Site, *arguments: str, request: bytes | None = None, depot: Depot | None = None
) -> Process:
    """The process, once it has greeted. `request`, if given, is its whole input."""
    try:
        return await _start(site, arguments, request)
    except _NoPython as lack:
        # It goes on if the caller gives up, so that a slow line gets there in the end.
        await asyncio.shield(_sending_python(site, str(lack), depot))
    try:
        return await _start(site, arguments, request)
    except _NoPython:
        raise _without_python("the one that was sent does not run the agent") from None


async def _start(site: Site, arguments: tuple[str, ...], request: bytes | None) -> Process:
    try:
        async with asyncio.timeout(_START_SECONDS):
            process = await _try_start(site, arguments, request)
            if process is None:
                await _install(site)
                process = await _try_start(site, arguments, request)
    except TimeoutError:
        raise Unreachable(f"the agent did not answer within {_START_SECONDS} s") from None
    if process is None:
        raise Unreachable(f"the agent vanished from {site.folder} right after it was put there")
    return process


async def ask_agent(site: Site, *arguments: str, request: object, depot: Depot | None = None) -> Any:
    process = await start_agent(site, *arguments, request=json.dumps(request).encode(), depot=depot)
    with contextlib.closing(process):
        try:
            async with asyncio.timeout(_START_SECONDS):
                return json.loads(await process.output.read())
        except Exception as error:
            raise Unreachable("the connection broke before the agent had answered") from error


async def remove_agent(site: Site) -> bool:
    """False, and nothing removed, while the folder holds a node, whoever's it may be."""
    script = f"""
        [ -d "$folder" ] || exit 0;
        [ -d "$folder/nodes" ] && {{ rmdir "$folder/nodes" 2>/dev/null || exit 1; }};
        rm -f "$folder"/agent-*.pyz* "$folder"/python* "$folder/claims.lock";
        rm -rf "$folder/{TOOLS}";
        rmdir "$folder" "${{folder%/*}}" 2>/dev/null; exit 0
    """
    process = await site.transport.start([*_script(script), site.folder, "-"])
    with contextlib.closing(process):
        code, _ = await process.outcome()
    if code is None:
        raise Unreachable("the connection broke")
    return code == 0


async def _try_start(site: Site, arguments: tuple[str, ...], request: bytes | None) -> Process | None:
    process = await site.transport.start([*_RUN, site.folder, agent_bundle().name, *arguments])
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(process.close)
        if request is not None:
            process.write(request)
            process.write_eof()
        if await _hears_greeting(process):
            cleanup.pop_all()
            return process
        code, errors = await process.outcome()
    if code == _NOT_INSTALLED:
        return None
    cause = _last_line(errors) or "the connection broke while the agent was starting"
    raise Unreachable(cause, lasting=code == NO_LOCKS_EXIT)


async def _hears_greeting(process: Process) -> bool:
    heard = b""
    while not heard.endswith(GREETING):
        if len(heard) > _MAX_BANNER_BYTES:
            raise Unreachable("the login shell prints without end", lasting=True)
        try:
            heard += await process.output.readexactly(1)
        except Exception:  # noqa: BLE001 - each transport has errors of its own; the outcome tells the cause
            return False
    return True


async def _install(site: Site) -> None:
    name, content = agent_bundle()
    process = await site.transport.start([*_INSTALL, site.folder, name, site.python, str(len(content))])
    with contextlib.closing(process):
        process.write(content)
        process.write_eof()
        code, errors = await process.outcome()
    if code == _NO_PYTHON:
        system, machine, libc = (*_last_line(errors).split(), "", "", "")[:3]
        raise _NoPython(platform_name(system, machine, libc == "musl"))
    if code != 0:
        cause = _last_line(errors) or "the connection broke"
        raise Unreachable(f"cannot put the agent in {site.folder}: {cause}", lasting=code is not None)


def _sending_python(site: Site, platform: str, depot: Depot | None) -> asyncio.Task[None]:
    def forget(task: asyncio.Task[None]) -> None:
        _sending.discard(task)
        if not task.cancelled():
            task.exception()  # whoever still waits is told; the next try tells the others

    task = asyncio.create_task(_send_python(site, platform, depot))
    _sending.add(task)
    task.add_done_callback(forget)
    return task


async def _send_python(site: Site, platform: str, depot: Depot | None) -> None:
    pin = find_pin("python", platform, depot.settings) if depot else None
    if depot is None or pin is None:
        raise _without_python(f"none is pinned for {platform}")
    try:
        content = await asyncio.to_thread((await depot.file(pin)).read_bytes)
    except NotFetched as error:
        raise _without_python(f"the server cannot download one ({error})") from None
    process = await site.transport.start([*_UNPACK_PYTHON, site.folder, "-", pin.folder_name])
    with contextlib.closing(process):
        process.write(content)
        process.write_eof()
        try:
            async with asyncio.timeout(_SEND_PYTHON_SECONDS):
                code, errors = await process.outcome()
        except TimeoutError:
            raise Unreachable(
                f"it has no Python, and sending one took over {_SEND_PYTHON_SECONDS} s"
            ) from None
    if code is None:
        raise Unreachable("the connection broke while a Python was being sent")
    if code != 0:
        raise _without_python(f"ours cannot be unpacked and run there ({_last_line(errors)})")


def _without_python(cause: str) -> Unreachable:
    return Unreachable(
        f"it has no Python 3.8 or later with the ssl module, which the agent needs, and {cause}: "
        "install python3 there, or name a source in the config's `tools.mirror` or `tools.pins`",
        lasting=True,
    )


def _last_line(text: str) -> str:
    return text.rpartition("\n")[2]
