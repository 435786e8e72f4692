"""Signing in to a team's server, and out."""

import base64
import contextlib
import hashlib
import http.server
import secrets
import ssl
import time
import webbrowser
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from msgspec.structs import replace

from anysky.api.team import CodeLogin, Identity, IssuedToken, LoginMethods, PasswordLogin
from anysky.client.calls.certificates import pem_text
from anysky.client.transport import endpoint
from anysky.client.transport.connection import get, path, post
from anysky.client.transport.endpoint import Remote, Stored
from anysky.errors import AnyskyError, ApiServerConnectionError, InvalidInputError, NotAuthenticatedError

_BROWSER_SECONDS = 600


def target(url: str | None, ca_file: str | None = None) -> tuple[Remote, PasswordLogin | None]:
    """The server to sign in to, with its token if there is one, and any name and password in its URL."""
    known, given = endpoint.remote(), None
    if url is None and known is None:
        raise InvalidInputError("Which server?", "Name it, as in `anysky api login -e https://HOST`.")
    if url is not None:
        with contextlib.suppress(ValueError):
            if (parts := urlsplit(url)).username is not None:
                given = PasswordLogin(unquote(parts.username), unquote(parts.password or ""))
                url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        url = endpoint.checked_url(url)
    remote = known if known and url in (None, known.url) else Remote(url or "")
    return replace(remote, authority=_authority_in(ca_file), is_pinned=False) if ca_file else remote, given


def who_is(remote: Remote) -> Identity:
    with endpoint.talking_to(remote):
        return get(path("auth", "identity"), Identity)


def is_signed_in(remote: Remote) -> bool:
    with contextlib.suppress(NotAuthenticatedError):
        return bool(remote.token and who_is(remote))
    return False


def has_browser_sign_in(remote: Remote) -> bool:
    with endpoint.talking_to(replace(remote, token=None)):
        return get(path("auth", "methods"), LoginMethods).browser


def with_password(remote: Remote, login: PasswordLogin) -> str:
    with endpoint.talking_to(replace(remote, token=None)):
        return post(path("auth", "password"), login, IssuedToken).token


def in_browser(
    remote: Remote, say: Callable[[str], None], ask_for_code: Callable[[], str] | None = None
) -> str:
    """With `ask_for_code`, the browser may be on another computer."""
    verifier = secrets.token_urlsafe(48)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
    if ask_for_code:
        say(f"Open this in a browser:\n{remote.url}{path('auth', 'browser', challenge=challenge)}")
        code = ask_for_code()
    else:
        with _Doorstep() as doorstep:
            url = remote.url + path("auth", "browser", challenge=challenge, port=doorstep.server_port)
            say(f"Sign in with your browser. If it does not open, go to:\n{url}")
            webbrowser.open(url)
            code = doorstep.await_code()
    with endpoint.talking_to(replace(remote, token=None)):
        return post(path("auth", "code"), CodeLogin(code, verifier), IssuedToken).token


def keep(remote: Remote, token: str) -> Identity:
    """From now on, commands go to that server."""
    identity, before = who_is(remote := replace(remote, token=token.strip())), endpoint.stored()
    is_same = before.login and before.login.url == remote.url and before.workspace in identity.workspaces
    endpoint.store(Stored(remote, before.workspace if is_same else None))
    return identity


def sign_out() -> tuple[Remote | None, bool]:
    """The server that was left, and whether it could be told."""
    if (login := endpoint.stored().login) is None:
        return None, False
    endpoint.store(Stored())
    try:
        with endpoint.talking_to(login), contextlib.suppress(NotAuthenticatedError):
            post(path("auth", "logout"), None, type(None))
    except AnyskyError:
        return login, False
    return login, True


def _authority_in(file: str) -> str:
    try:
        text = pem_text(Path(file).expanduser().read_bytes())
        ssl.create_default_context(cadata=text)
    except OSError as error:
        cause = "it holds no certificate in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise InvalidInputError(f"Cannot use {file}: {cause}.") from error
    return text


class _Doorstep(http.server.HTTPServer):
    timeout = 1

    def __init__(self) -> None:
        self.code: str | None = None
        super().__init__(("127.0.0.1", 0), _Knock)

    def await_code(self) -> str:
        deadline = time.monotonic() + _BROWSER_SECONDS
        while self.code is None:
            if time.monotonic() > deadline:
                raise ApiServerConnectionError("The browser did not come back.", "Try --no-browser.")
            self.handle_request()
        return self.code


class _Knock(http.server.BaseHTTPRequestHandler):
    server: _Doorstep
    timeout = 2  # a browser opens connections that it never uses

    def do_GET(self) -> None:
        code = parse_qs(urlsplit(self.path).query).get("code")
        self.send_response(200 if code else 404)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        if code:
            self.wfile.write(b"You are signed in to anysky, and can close this page.\n")
            self.server.code = code[0]

    def log_message(self, *_: object) -> None:
        """The path holds the code."""
