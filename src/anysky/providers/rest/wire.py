"""One HTTP exchange: sent once, bounded in time and size, and never redirected."""

import email.utils
import functools
import ipaddress
import os
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import msgspec
from yarl import URL

from anysky.providers.errors import CredentialsError
from anysky.proxies import proxy_for

MOST_REPLY_BYTES = 32 * 1024 * 1024
_CONNECT_SECONDS = 8
_LONGEST_WAIT_SECONDS = 3600.0


@dataclass
class Request:
    """Exactly what is sent, so that it can be signed."""

    method: str
    url: str = field(repr=False)  # encoded, with its query
    headers: dict[str, str] = field(repr=False)
    body: bytes = field(default=b"", repr=False)
    secrets: list[str] = field(default_factory=list, repr=False)  # to be kept out of errors


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str] = field(repr=False)  # in any letter case
    body: bytes = field(repr=False)

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    @functools.cached_property
    def json(self) -> Any:
        """None if it is not JSON."""
        try:
            return msgspec.json.decode(self.body)
        except (ValueError, RecursionError):
            return None

    def at(self, *path: str | int) -> Any:
        """What its JSON holds there, or None. For errors, whose shape cannot be relied on."""
        found = self.json
        for step in path:
            try:
                found = found[step] if isinstance(found, dict | list) else None  # type: ignore[index]
            except (LookupError, TypeError):
                return None
        return found

    @property
    def retry_after(self) -> float | None:
        said = self.headers.get("Retry-After", "").strip()
        try:
            is_number = said.replace(".", "", 1).isdecimal()
            seconds = (
                float(said)
                if is_number
                else email.utils.parsedate_to_datetime(said).timestamp() - time.time()
            )
        except (ValueError, OverflowError):
            return None
        return min(max(seconds, 0), _LONGEST_WAIT_SECONDS)


class Broken(Exception):
    """No whole reply came."""

    def __init__(self, cause: str, *, was_sent: bool) -> None:
        super().__init__(cause)
        self.was_sent = was_sent


def is_private(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return host == "localhost"


def checked_endpoint(url: str, source: str) -> str:
    """Credentials cross no public network in the clear."""
    try:
        parts = urlsplit(url.strip())
        is_usable = bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        is_usable = False
    if is_usable and (
        parts.scheme == "https" or (parts.scheme == "http" and is_private(parts.hostname or ""))
    ):
        return url.strip().rstrip("/")
    hint = "Write https://HOST. Plain http:// is only for a loopback or private address."
    raise CredentialsError(f"{source} is not an address that credentials may be sent to", hint)


@functools.lru_cache(maxsize=8)
def trusting(ca_file: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise CredentialsError(f"cannot read certificates from {ca_file}: {error.strerror}") from None


async def exchange(
    request: Request, variables: Mapping[str, str], seconds: float, tls: ssl.SSLContext | None = None
) -> Reply:
    """On a connection of its own: if a kept one broke, nobody could say whether the call had left."""
    if tls is None and (ca_file := variables.get("SSL_CERT_FILE")):
        tls = trusting(ca_file)
    timeout = aiohttp.ClientTimeout(total=seconds, connect=min(_CONNECT_SECONDS, seconds / 2))
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, middlewares=[_only_once]) as session,
            session.request(
                request.method,
                URL(request.url, encoded=True),
                headers=request.headers,
                data=request.body or None,
                skip_auto_headers=["Content-Type"],
                allow_redirects=False,
                proxy=proxy_for(request.url, variables),
                ssl=tls or True,
            ) as response,
        ):
            body = bytearray()
            async for data in response.content.iter_any():
                body += data
                if len(body) > MOST_REPLY_BYTES:
                    raise Broken(f"its reply is over {MOST_REPLY_BYTES >> 20} MB", was_sent=True)
            return Reply(response.status, response.headers, bytes(body))
    except (aiohttp.ClientError, OSError) as error:
        raise _broken(error) from None


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp sends a PUT again if the connection breaks, and some clouds create machines by PUT."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _broken(error) from None


def _broken(error: Exception) -> Broken:
    """In our own words, since aiohttp's hold the URL and the proxy's password."""
    match error:
        case aiohttp.ClientSSLError():
            return Broken(
                "its TLS certificate is not trusted (SSL_CERT_FILE can name your own)", was_sent=False
            )
        case aiohttp.ClientConnectorDNSError():
            return Broken("the name does not resolve", was_sent=False)
        case aiohttp.ClientConnectorError():
            whose = "the proxy: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
            return Broken(
                whose + (os.strerror(error.errno) if error.errno else "no connection"), was_sent=False
            )
        case aiohttp.ClientHttpProxyError():
            return Broken(f"the proxy answered {error.status}", was_sent=False)
        case aiohttp.ConnectionTimeoutError():
            return Broken("no connection in time", was_sent=False)
        case aiohttp.InvalidURL():
            return Broken("its address, or the proxy's, is not valid", was_sent=False)
        case TimeoutError():
            return Broken("no answer in time", was_sent=True)
    return Broken("the connection broke", was_sent=True)
