"""Which server this client talks to, as whom, and in which workspace."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from urllib.parse import SplitResult, urlsplit

import msgspec

from anysky.errors import AnyskyError, InvalidInputError
from anysky.home import ensure_home, home_path
from anysky.spec import config
from anysky.spec.config import Config
from anysky.whole_files import write_whole

WORKSPACE_VARIABLE = "ANYSKY_WORKSPACE"
_FILE = "client.json"
_PEEK_BYTES = 1024 * 1024


class Remote(msgspec.Struct, frozen=True, omit_defaults=True):
    url: str
    token: str | None = None
    authority: str | None = None  # in PEM: whom to trust, in place of the system's
    is_pinned: bool = False  # `authority` is the server's own certificate, whatever its name

    @property
    def parts(self) -> SplitResult:
        return urlsplit(self.url)

    def __repr__(self) -> str:
        return f"Remote({self.url!r})"


class Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    login: Remote | None = None
    workspace: str | None = None


_instead: ContextVar[tuple[Remote | None] | None] = ContextVar("instead", default=None)
workspace_of_call: ContextVar[str | None] = ContextVar("workspace_of_call", default=None)


@contextlib.contextmanager
def talking_to(remote: Remote | None) -> Iterator[None]:
    """In its default workspace. None is the server on this computer."""
    before = _instead.set((remote,))
    try:
        yield
    finally:
        _instead.reset(before)


def remote() -> Remote | None:
    """From the variables, `api login`, or the config. A stored token goes only to the server that gave it."""
    if (instead := _instead.get()) is not None:
        return instead[0]
    login, url, token = stored().login, _variable("API_SERVER_ENDPOINT"), _variable("SERVICE_ACCOUNT_TOKEN")
    if (
        url is None
        and login is None
        and (url := (own := _config_with(b"endpoint")).get("api_server.endpoint"))
    ):
        token = token or own.get("api_server.service_account_token")
    found = login if url is None or (login and login.url == checked_url(url)) else Remote(checked_url(url))
    return msgspec.structs.replace(found, token=token.strip()) if found and token else found


def workspace() -> str | None:
    """From -w or its variable, the task or the config, or `workspace use`."""
    if _instead.get() is not None:
        return None
    named = os.environ.get(WORKSPACE_VARIABLE) or workspace_of_call.get()
    return named or workspace_in(_config_with(b"workspace")) or stored().workspace


def workspace_in(settings: Config) -> str | None:
    name: str | None = settings.get("active_workspace") or settings.get("workspace")
    return name


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_good = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isascii()
    except ValueError:
        is_good = False
    if not is_good or parts.query or parts.fragment or any(each.isspace() for each in url.strip()):
        raise InvalidInputError(
            "The server's endpoint is not a URL.", "Write it as https://HOST or http://HOST:PORT."
        )
    if parts.username is not None:
        raise InvalidInputError(
            "The server's endpoint has a name in it.", "Give that URL to `anysky api login -e`."
        )
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


def stored() -> Stored:
    path = home_path() / _FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=Stored)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return Stored()
    except msgspec.DecodeError:
        raise AnyskyError(f"{path} is damaged.", "Delete it, and run `anysky api login` again.") from None


def store(choices: Stored) -> None:
    write_whole(ensure_home() / _FILE, msgspec.json.encode(choices), 0o600)


def _variable(name: str) -> str | None:
    return os.environ.get(f"ANYSKY_{name}") or os.environ.get(f"SKYPILOT_{name}") or None


def _config_with(word: bytes) -> Config:
    """Parsed only if it has the word: that takes time, and a mistake in it must not hold up `down`."""
    with contextlib.suppress(AnyskyError, OSError):
        for path in filter(None, (config.user_config_path(), config.project_config_path())):
            with open(os.path.expanduser(path), "rb") as file:
                if word in file.read(_PEEK_BYTES).replace(b"\0", b"").lower():
                    return config.load_client_config()
    return Config()
