"""Makes one SSH connection: aliases, jump hosts, credentials, and the host's pinned key."""

import asyncio
import hashlib
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import asyncssh

from anysky.api.protocol import SSH_INCLUDE_MARK
from anysky.home import home_path
from anysky.nodes.ssh_proxy import Proxy
from anysky.nodes.transport import Unreachable

_PINS = "host-keys"
_MAX_JUMPS = 8
_HOP = re.compile(
    r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<bracketed>.+)\]|(?P<host>[^:]+))(?::(?P<port>\d{1,5}))?"
)


class Notebook(Protocol):
    """Small values that outlive the server, by topic. Putting None removes one."""

    async def read(self, topic: str) -> dict[str, str]: ...

    async def get(self, topic: str, key: str) -> str | None: ...

    async def put(self, topic: str, key: str, value: str | None) -> None: ...


@dataclass(frozen=True, kw_only=True)
class SshTarget:
    """What is left None comes from the user's SSH config, and then from OpenSSH's defaults."""

    host: str
    port: int | None = None
    user: str | None = None
    identity_file: str | None = None
    private_key: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    jump: str | None = None  # as ProxyJump
    proxy_command: str | None = None
    proxy_environment: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    host_key: str | None = None  # of a machine that was given its key, so that nothing needs pinning
    pin_name: str | None = None  # for machines whose address is reused, what their key is pinned under
    home: str | None = None  # whose .ssh folder is read
    config_file: str | None = None  # read before the user's SSH config
    config_version: str | None = field(default=None, repr=False)  # so that an edit gets a new connection
    agent_socket: str | None = None
    timeout: float = 10


async def dial(target: SshTarget, notebook: Notebook, jumps: int = 0) -> asyncssh.SSHClientConnection:
    if jumps > _MAX_JUMPS:
        raise Unreachable(f"the jump hosts of {target.host} lead in a circle", lasting=True)
    options = await _resolve(target)
    jump = _jump_target(target, options)
    tunnel: asyncssh.SSHClientConnection | Proxy | None = None
    if target.proxy_command:
        tunnel = await Proxy.start(target.proxy_command, dict(target.proxy_environment))
    elif jump is not None:
        tunnel = await dial(jump, notebook, jumps + 1)
    try:
        connection = await _connect(target, options, tunnel, notebook)
    except BaseException as error:
        if tunnel is not None:
            tunnel.close()
        if (
            isinstance(tunnel, Proxy)
            and isinstance(error, Unreachable)
            and (said := await tunnel.complaint())
        ):
            raise Unreachable(f"{error}; the proxy command said: {said}", lasting=error.lasting) from error
        raise
    if tunnel is not None:
        closing = asyncio.ensure_future(connection.wait_closed())
        closing.add_done_callback(lambda _: tunnel.close())
        connection.set_extra_info(closing=closing)
    return connection


async def forget_pin(target: SshTarget, notebook: Notebook) -> None:
    """The pins of its jump hosts go too."""
    hop: SshTarget | None = target
    for _ in range(_MAX_JUMPS + 1):
        if hop is None:
            return
        options = await _resolve(replace(hop, identity_file=None))
        await notebook.put(_PINS, _pin_name(hop, options), None)
        hop = _jump_target(hop, options)


async def forget_named_pin(pin_name: str, notebook: Notebook) -> None:
    await notebook.put(_PINS, pin_name, None)


async def _connect(
    target: SshTarget,
    options: asyncssh.SSHClientConnectionOptions,
    tunnel: asyncssh.SSHClientConnection | Proxy | None,
    notebook: Notebook,
) -> asyncssh.SSHClientConnection:
    pin_name = _pin_name(target, options)
    pin = target.host_key or await notebook.get(_PINS, pin_name)
    if target.config_file and _known_hosts(target, options):
        pin = None  # no command of ours forgets this pin, so the user's own file overrules it
    trusted: object = ([asyncssh.import_public_key(pin)], [], []) if pin else _known_hosts(target, options)
    where = f"{options.username}@{options.host}" + (f":{options.port}" if options.port != 22 else "")
    route = {"sock": tunnel.socket} if isinstance(tunnel, Proxy) else {"tunnel": tunnel}
    arguments: dict[str, Any] = {**_arguments(target), **route, "known_hosts": trusted}
    try:
        async with asyncio.timeout(target.timeout):
            connection = await asyncssh.connect(**arguments)
    except (asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed) as error:
        if "host key" not in error.reason.lower():
            raise Unreachable(f"SSH to {where} failed: {error.reason}", lasting=True) from error
        if target.host_key:
            why = "its boot script has not finished, or another machine has the address"
            raise Unreachable(f"{options.host} lacks the host key that it was given: {why}") from error
        is_of_pool = pin and not target.config_file
        fix = "`anysky ssh down` and `ssh up` pin the new one" if is_of_pool else "correct ~/.ssh/known_hosts"
        raise Unreachable(
            f"the host key of {options.host} has changed, so it may be another machine; "
            f"if it was reinstalled, {fix}",
            lasting=True,
        ) from error
    except asyncssh.PermissionDenied as error:
        # A new machine refuses logins until it has finished booting.
        raise Unreachable(f"{where} refused the key or password", lasting=target.pin_name is None) from error
    except TimeoutError:
        raise Unreachable(f"{where} did not answer within {target.timeout:g} s") from None
    except (asyncssh.Error, OSError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number and number > 0 else getattr(error, "strerror", None) or error
        raise Unreachable(f"cannot connect to {where}: {cause}") from error
    key = connection.get_server_host_key()
    if pin is None and key is not None:
        await notebook.put(_PINS, pin_name, key.export_public_key().decode())
    return connection


async def _resolve(target: SshTarget) -> asyncssh.SSHClientConnectionOptions:
    try:
        return await asyncio.to_thread(
            lambda: asyncssh.SSHClientConnectionOptions(**_arguments(target), known_hosts=None)
        )
    except asyncssh.KeyImportError as error:
        raise Unreachable(
            f"cannot use the key for {target.host} ({error}); if it has a passphrase, use ssh-agent",
            lasting=True,
        ) from error
    except OSError as error:
        raise Unreachable(f"cannot read {error.filename}: {error.strerror}", lasting=True) from error
    except ValueError as error:
        raise Unreachable(f"cannot read the SSH config for {target.host}: {error}", lasting=True) from error


def _arguments(target: SshTarget) -> dict[str, Any]:
    configs = [path for path in (target.config_file, _config_without_clusters(target)) if path]
    arguments: dict[str, Any] = {
        "host": target.host,
        "port": target.port or (),
        "username": target.user or (),
        "password": target.password,
        "config": configs or None,
        "agent_path": target.agent_socket,
        "ignore_encrypted": True,
        "keepalive_interval": 3,
        "keepalive_count_max": 3,
        # Whatever the user's config says for their own logins, the agent gets a plain pipe and no more.
        "agent_forwarding": False,
        "request_pty": False,
        "send_env": None,
        "gss_host": None,
        "x509_trusted_certs": None,
        "compression_algs": ["none"],
        "encryption_algs": "^aes128-gcm@openssh.com",
    }
    if target.private_key:
        arguments["client_keys"] = [asyncssh.import_private_key(target.private_key)]
    elif target.identity_file:
        arguments["client_keys"] = [target.identity_file]
    elif target.password:
        arguments["client_keys"] = None  # or the host may run out of patience before the password's turn
    return arguments


def _jump_target(target: SshTarget, options: asyncssh.SSHClientConnectionOptions) -> SshTarget | None:
    chain = target.jump or options.tunnel
    if not isinstance(chain, str) or chain.lower() == "none" or target.proxy_command:
        return None
    earlier, _, last = chain.rpartition(",")
    hop = _HOP.fullmatch(last.strip())
    if hop is None or int(hop["port"] or 0) > 65535:
        raise Unreachable(f"{last!r} is not a jump host: write [user@]host[:port]", lasting=True)
    # A jump host named in the pool shares the pool's key. One from the SSH config has its own entry there.
    return SshTarget(
        host=hop["bracketed"] or hop["host"],
        port=int(hop["port"]) if hop["port"] else None,
        user=hop["user"],
        identity_file=target.identity_file if target.jump else None,
        jump=earlier or None,
        home=target.home,
        config_file=target.config_file,
        agent_socket=target.agent_socket,
        timeout=target.timeout,
    )


def _pin_name(target: SshTarget, options: asyncssh.SSHClientConnectionOptions) -> str:
    """The same private address behind two jump hosts is two machines."""
    jump = target.jump or options.tunnel
    return target.pin_name or f"{options.host}:{options.port}" + (f" via {jump}" if jump else "")


def _known_hosts(target: SshTarget, options: asyncssh.SSHClientConnectionOptions) -> str | None:
    """The user's own file, if it knows the host. Otherwise the key first seen is trusted."""
    path = _ssh_file(target, "known_hosts")
    if path is None or target.pin_name is not None:
        return None
    try:
        port = None if options.port == 22 else options.port
        keys, authorities, *_ = asyncssh.match_known_hosts(
            path, options.host_key_alias or options.host, "", port
        )
    except (OSError, ValueError):
        return None
    return path if keys or authorities else None


def _config_without_clusters(target: SshTarget) -> str | None:
    """A cluster may be named like the host that it runs on, and its entry would lead back to this server."""
    path = _ssh_file(target, "config")
    text = Path(path).read_bytes() if path else b""
    own = re.sub(re.escape(SSH_INCLUDE_MARK.encode()) + rb"\r?\n.*\n", b"", text)
    if own == text:
        return path
    copy = home_path() / "cache" / f"ssh-config-{hashlib.sha256(own).hexdigest()[:16]}"
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        draft = copy.with_suffix(f".{os.urandom(4).hex()}")
        draft.write_bytes(own)
        draft.replace(copy)
    return str(copy)


def _ssh_file(target: SshTarget, name: str) -> str | None:
    path = os.path.join(target.home, ".ssh", name) if target.home else None
    return path if path and os.path.isfile(path) else None
