"""All that a store may know of its user, and HTTP on their behalf. The process's environment is not read."""

import asyncio
import os
import random
import re
import shutil
import ssl
import subprocess
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote
from xml.etree import ElementTree

import aiohttp
import msgspec
from yarl import URL

from anysky.errors import AnyskyError
from anysky.proxies import proxy_for
from anysky.spec.config import Config
from anysky.spec.text import decoded
from anysky.storage.bucket import Data, Missing, NoCredentials, Refused, Unanswered

T = TypeVar("T")
Headers = dict[str, str]

_PAUSES = (0.1, 0.3, 1, 3, 8)
_PAUSES_IF_NEVER_REACHED = 2
_TRY_AGAIN = (408, 429, 500, 502, 503, 504)
_PROGRAM_SECONDS = 60


@dataclass
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes

    def xml(self) -> ElementTree.Element:
        try:
            return ElementTree.fromstring(re.sub(rb' xmlns="[^"]*"', b"", self.body, count=1))
        except ElementTree.ParseError as error:
            raise Unanswered(f"The store's reply is not XML: {error}.", "Check its endpoint.") from error

    def json(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=kind, strict=False)
        except msgspec.DecodeError as error:
            raise Unanswered(f"The store's reply is malformed: {error}.", "Check its endpoint.") from error

    def checked(self, doing: str) -> "Reply":
        """`doing` goes on from "Cannot"."""
        if self.status < 300:
            return self
        said = re.findall(rb'<(?:Code|Message)>([^<\n]+)|"(?:message|error\w*)": ?"([^"]+)', self.body)[:2]
        cause = ": ".join(b"".join(each).decode(errors="replace").rstrip(".") for each in said)
        kind = Missing if self.status == 404 else Unanswered if self.status in _TRY_AGAIN else Refused
        raise kind(f"Cannot {doing}: {cause[:300] or f'HTTP {self.status}'}.")


class Access:
    def __init__(self, variables: Mapping[str, str], config: Config) -> None:
        self.variables = {name: value for name, value in variables.items() if value}
        self.config = config
        self._session: aiohttp.ClientSession | None = None
        self._reached: set[str] = set()
        self._kept: dict[object, asyncio.Future[Any]] = {}

    async def __aenter__(self) -> "Access":
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._session is not None:
            await self._session.close()

    async def once(self, key: object, find: Callable[[], Awaitable[T]]) -> T:
        if key not in self._kept:
            self._kept[key] = asyncio.ensure_future(find())
        found: T = await asyncio.shield(self._kept[key])
        return found

    def path(self, path: str) -> Path:
        home = self.variables.get("HOME") or self.variables.get("USERPROFILE") or os.devnull
        return Path(home + path[1:] if path.startswith(("~/", "~\\")) else path)

    def text_of(self, path: str) -> str:
        """Empty if there is no such file."""
        try:
            return decoded(self.path(path).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return ""
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "it is not UTF-8")
            raise NoCredentials(f"Cannot read {path}: {cause}.") from error

    def program(self, name: str) -> str | None:
        return shutil.which(name, path=self.variables.get("PATH", os.defpath))

    async def output_of(self, program: str, *arguments: str) -> bytes:
        """Of a cloud's own CLI, asked for a token."""
        try:
            done = await asyncio.to_thread(
                subprocess.run,
                [program, *arguments],
                env=self.variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PROGRAM_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unanswered(f"Cannot run {program}: {error}.") from error
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[:300]
            raise NoCredentials(f"{os.path.basename(program)} gave no token: {said}")
        return bytes(done.stdout)

    async def call(
        self,
        method: str,
        url: str,
        headers: Headers | Callable[[], Awaitable[Headers]],
        body: Data = b"",
        *,
        once: bool = False,
        follow: bool = False,
    ) -> Reply:
        """`url` is sent as it is spelled. Unless `once`, the call is repeated after a passing fault."""
        pauses, target = [] if once else list(_PAUSES), URL(url, encoded=True)
        host = target.raw_authority
        while True:
            try:
                async with self._opened().request(
                    method,
                    target,
                    headers=await headers() if callable(headers) else headers,
                    data=body or None,
                    allow_redirects=follow,
                    proxy=proxy_for(str(target), self.variables),
                ) as response:
                    self._reached.add(host)
                    reply = Reply(response.status, response.headers, await response.read())
                if not pauses or reply.status not in _TRY_AGAIN:
                    return reply
            except (aiohttp.ClientError, TimeoutError) as error:
                is_spent = (
                    host not in self._reached and len(_PAUSES) - len(pauses) >= _PAUSES_IF_NEVER_REACHED
                )
                if not pauses or is_spent:
                    raise Unanswered(f"No answer from {host}: {_cause(error)}.") from None
            await asyncio.sleep(pauses.pop(0) * random.uniform(0.5, 1))

    def _opened(self) -> aiohttp.ClientSession:
        if self._session is None:
            bundle = self.variables.get("AWS_CA_BUNDLE")
            try:
                trust = ssl.create_default_context() if bundle else None
                if trust:
                    trust.load_verify_locations(bundle)
            except OSError as error:
                raise AnyskyError(f"Cannot use AWS_CA_BUNDLE, {bundle}: {error.strerror}.") from error
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=trust or True),
                timeout=aiohttp.ClientTimeout(total=1800, sock_connect=10, sock_read=120),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("Accept-Encoding", "Content-Type"),
                auto_decompress=False,
                read_bufsize=2**20,
            )
        return self._session


def query_string(parameters: Mapping[str, object]) -> str:
    """Sorted and escaped, as signatures want it. None is left out."""
    given = sorted((name, str(value)) for name, value in parameters.items() if value is not None)
    return "&".join(f"{name}={quote(value, safe='')}" for name, value in given)


def _cause(error: Exception) -> str:
    """Never the error's own text, which may hold a URL with a token."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted; name your authority in AWS_CA_BUNDLE"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "cannot connect"
    return "it timed out" if isinstance(error, TimeoutError) else "the connection broke"
