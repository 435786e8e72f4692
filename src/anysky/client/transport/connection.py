"""Calls to the server. Each is safe to repeat, so one that the server's death cuts off is sent again."""

import contextlib
import contextvars
import http.client
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from anysky.api import protocol
from anysky.api.caller_variables import caller_variables
from anysky.api.calls import Caller
from anysky.api.records import Problem
from anysky.client.transport import endpoint, local_server
from anysky.errors import (
    AnyskyError,
    ApiServerConnectionError,
    NotAuthenticatedError,
    TooManyRequestsError,
    error_from_code,
)
from anysky.home import home_path
from anysky.spec.config import Config, client_overrides

T = TypeVar("T")
Body = bytes | Callable[[], Iterable[bytes]] | None

_PATIENCE_SECONDS = 30
_SILENCE_SECONDS = 600
_FIRST_CONTACT_SECONDS = 2
_PROXY_HINTS = {413: "Have the proxy take larger bodies, as with nginx's `client_max_body_size 0`."}


class Cut(Exception):
    """The connection broke. Whether the server acted is unknown."""


class Interrupter:
    """Lets another thread end the calls made under it, as cancelling an async call must."""

    def __init__(self) -> None:
        self.is_set = False
        self.connection: socket.socket | None = None

    def interrupt(self) -> None:
        self.is_set = True
        if self.connection is not None:
            with contextlib.suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)


interrupter: contextvars.ContextVar[Interrupter | None] = contextvars.ContextVar("interrupter", default=None)


def caller(config_flags: Sequence[str] = (), task_config: Mapping[str, Any] | None = None) -> Caller:
    overrides = client_overrides(task_config or {}, config_flags)
    endpoint.workspace_of_call.set(endpoint.workspace_in(Config(overrides)))
    return Caller(user_name(), _variables(), overrides)


def own_caller(config_flags: Sequence[str] = ()) -> Caller:
    """For what this computer does itself, with its own credentials."""
    with endpoint.talking_to(None):
        return caller(config_flags)


def caller_without_config() -> Caller:
    """For calls that give machines back or only look: a mistake in the config must not stand in their way."""
    return Caller(user_name(), _variables())


def new_request_id() -> str:
    """By this the server knows a call that is sent again."""
    return str(uuid.uuid4())


def user_name() -> str:
    name = os.environ.get("LOGNAME") or os.environ.get("USER") or os.environ.get("USERNAME")
    if name is None:
        import getpass

        with contextlib.suppress(OSError, KeyError):
            name = getpass.getuser()
    return name or "user"


def _variables() -> dict[str, str]:
    """A team's server is sent none: it has its workspaces' credentials."""
    if endpoint.remote() is not None:
        return {}
    variables = {"HOME": os.path.expanduser("~"), **caller_variables(os.environ)}
    if folder := variables.get("ANYSKY_CATALOG_DIR"):
        variables["ANYSKY_CATALOG_DIR"] = os.path.abspath(os.path.expanduser(folder))
    return variables


def path(*parts: object, **query: object) -> str:
    """A route below /api/v1. Each part stays one part, whatever it holds."""
    given = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in query.items()
        if value is not None
    }
    escaped = (quote(str(part), safe="", errors="replace").replace(".", "%2E") or "%20" for part in parts)
    return f"{protocol.PREFIX}/{'/'.join(escaped)}" + (
        f"?{urlencode(given, errors='replace')}" if given else ""
    )


def get(route: str, reply: type[T]) -> T:
    return send("GET", route, None, reply)


def post(route: str, body: object, reply: type[T]) -> T:
    return send("POST", route, msgspec.json.encode(body), reply)


def send(method: str, route: str, body: Body, reply: type[T]) -> T:
    breaks = Breaks()
    while True:
        with breaks.tolerated(), opened(method, route, body, is_retry=breaks.happened) as response:
            try:
                return msgspec.json.decode(response.read(), type=reply)
            except msgspec.DecodeError as error:
                hint = "Check the endpoint. If it is right, use the server's version of anysky."
                raise AnyskyError(f"The server's answer cannot be read: {error}.", hint) from error


class Breaks:
    """Swallows broken connections, until they have kept coming for a while with no progress between."""

    def __init__(self) -> None:
        self._since: float | None = None
        self.happened = False

    def progress(self) -> None:
        self._since = None

    @contextlib.contextmanager
    def tolerated(self) -> Iterator[None]:
        try:
            yield
        except Cut as error:
            self.happened = True
            self._since = self._since or time.monotonic()
            waited = time.monotonic() - self._since
            if waited > _PATIENCE_SECONDS:
                hint = None if endpoint.remote() else "`anysky api logs --server-logs` may say why."
                raise ApiServerConnectionError(
                    f"The connection to the server keeps breaking: {error}.", hint
                ) from error
            time.sleep(0.01 + waited / 20)


class Response:
    """Tells the server's failures from those of whatever the caller writes to."""

    def __init__(self, response: http.client.HTTPResponse) -> None:
        self._response = response

    def read(self, size: int | None = None) -> bytes:
        with _as_cut():
            data = self._response.read(size)
        if size is not None and len(data) < size:
            raise Cut("the reply ended early")
        return data

    def read_line(self) -> bytes:
        with _as_cut():
            line = self._response.readline()
        if not line.endswith(b"\n"):
            raise Cut("the reply ended early")
        return line


@contextlib.contextmanager
def opened(method: str, route: str, body: Body = None, *, is_retry: bool = False) -> Iterator[Response]:
    line = dial(is_retry)
    with contextlib.closing(_over(line.connection)) as http_connection:
        with _as_cut():
            # If the server refuses a long body part-way, its reply still says why.
            with contextlib.suppress(OSError):
                http_connection.request(
                    method,
                    line.prefix + route,
                    body() if callable(body) else body,
                    {"Host": line.host, **line.headers},
                )
            response = http_connection.getresponse()
        with response:
            if response.status >= 300:
                raise refusal(response.status, Response(response).read())
            yield Response(response)


class Line(NamedTuple):
    connection: socket.socket
    headers: dict[str, str]  # that every call carries
    host: str = "localhost"
    prefix: str = ""  # of every path, where a proxy has the server below one
    is_remote: bool = False


def dial(is_retry: bool = False) -> Line:
    """A connection to the server. The one on this computer is started if need be."""
    watcher, remote = interrupter.get(), endpoint.remote()
    if watcher is not None and watcher.is_set:
        raise ApiServerConnectionError("The call was cancelled.")
    line = _dial_local(is_retry) if remote is None else _dial_remote(remote, is_retry)
    if watcher is not None:
        watcher.connection = line.connection
        if watcher.is_set:
            watcher.interrupt()
    line.headers.update({protocol.API_HEADER: protocol.API_VERSIONS, "Content-Type": "application/json"})
    if workspace := endpoint.workspace():
        line.headers[protocol.WORKSPACE_HEADER] = quote(workspace, errors="replace")
    return line


def _dial_local(is_retry: bool) -> Line:
    while (found := local_server.connect()) is None:
        if is_retry and local_server.was_stopped_on_purpose():
            raise ApiServerConnectionError(
                "The server was stopped.", "What was under way goes on when it next starts."
            )
        local_server.start_on_demand()
    headers = {
        protocol.BUILD_HEADER: protocol.build(),
        protocol.USER_HEADER: quote(user_name(), errors="replace"),
    }
    return Line(found[0], headers | _signed(found[1]))


def _dial_remote(remote: endpoint.Remote, is_retry: bool) -> Line:
    from anysky.client.transport.remote_server import connect

    headers, deadline = _signed(remote.token), time.monotonic() + _FIRST_CONTACT_SECONDS
    while True:
        try:
            return Line(connect(remote), headers, remote.parts.netloc, remote.parts.path, is_remote=True)
        except OSError as error:
            cause = error.strerror or str(error) or type(error).__name__
            if is_retry:
                raise Cut(cause) from error
            if time.monotonic() > deadline:
                hint = "Check the address. `anysky api logout` goes back to this computer's server."
                raise ApiServerConnectionError(f"Cannot reach {remote.url}: {cause}.", hint) from error
            time.sleep(0.25)


def _signed(token: str | None) -> dict[str, str]:
    if token and not (token.isascii() and token.isprintable()):
        raise NotAuthenticatedError("The token has a line break or another odd character.")
    return {"Authorization": f"Bearer {token}"} if token else {}


def refusal(status: int, body: bytes) -> Exception:
    try:
        problem = msgspec.json.decode(body, type=Problem)
    except msgspec.DecodeError:
        if status in (429, 502, 503, 504):
            return Cut(f"a proxy before it answers with status {status}")
        hint = _PROXY_HINTS.get(status, "Check the endpoint, and the proxy before the server.")
        return AnyskyError(f"The call was answered with status {status}, and not by anysky's server.", hint)
    if problem.code == protocol.OUTDATED_SERVER and endpoint.remote() is None:
        local_server.replace(_stop_server_if_older)
        return Cut("the server was replaced by this version's")
    if status == 503 or problem.code == TooManyRequestsError.code:
        return Cut(problem.message.rstrip("."))
    return error_from_code(problem.code, problem.message, problem.hint)


def stop_server_for_good() -> bool:
    """Commands that are following something will not start it again; the next new command will."""
    if local_server.is_running():
        (home_path() / protocol.SERVER_STOPPED).touch()
    return stop_server()


def stop_server() -> bool:
    """False if none was running."""
    found = local_server.connect()
    if found is None:
        return False
    _status_of(found, "POST", "shutdown")
    local_server.await_exit()
    return True


def _stop_server_if_older() -> None:
    """Of many commands at once, the first has replaced it."""
    if (found := local_server.connect()) and _status_of(found, "GET", "info") == HTTPStatus.CONFLICT:
        stop_server()


def _status_of(found: tuple[socket.socket, str | None], method: str, route: str) -> int | None:
    headers = {"Authorization": f"Bearer {found[1]}", protocol.BUILD_HEADER: protocol.build()}
    with contextlib.suppress(Cut), _as_cut(), contextlib.closing(_over(found[0])) as connection:
        connection.request(method, path(route), b"", headers)
        with connection.getresponse() as response:
            return response.status
    return None


def _over(connection: socket.socket) -> http.client.HTTPConnection:
    connection.settimeout(_SILENCE_SECONDS)
    http_connection = http.client.HTTPConnection("localhost")
    http_connection.sock = connection
    return http_connection


@contextlib.contextmanager
def _as_cut() -> Iterator[None]:
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        raise Cut(str(error) or type(error).__name__) from error
