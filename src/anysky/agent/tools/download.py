"""Downloads a pinned file and checks it. The server uses this module too."""

from __future__ import annotations

import base64
import contextlib
import glob
import hashlib
import http.client
import os
import queue
import socket
import ssl
import sys
import threading
import urllib.error
import urllib.parse
import urllib.request
from typing import Any, BinaryIO, Callable

from anysky.agent.tools.pins import Pin

PATIENT_SECONDS = 30.0
MAX_BYTES = 2 * 1024**3
_SYSTEM_CERTIFICATES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)
_PIECE_BYTES = 256 * 1024


class NotFetched(Exception):
    """The message has no URL, which may hold a password."""


class NoAnswer(NotFetched):
    """The network may be dropping packets, or only slow."""


def download(pin: Pin, path: str, *, is_offline: bool, patience: float = PATIENT_SECONDS) -> None:
    """`patience` bounds the wait for the first byte, the name's look-up included."""
    host = urllib.parse.urlsplit(pin.url).hostname
    if is_offline and not pin.is_configured:
        raise NotFetched("ANYSKY_OFFLINE is set")
    try:
        with contextlib.closing(_open_within(pin.url, patience)) as response:
            save(response.read, path, pin.sha256, f"the file from {host}")
    except urllib.error.HTTPError as error:
        error.close()
        raise NotFetched(f"{host} answered HTTP {error.code}") from None
    except (queue.Empty, socket.timeout):
        raise NoAnswer(f"{host} did not answer in time") from None
    except urllib.error.URLError as error:
        cause = getattr(error.reason, "strerror", None) or error.reason
        raise NotFetched(f"cannot reach {host} ({cause})") from None
    except (http.client.HTTPException, ValueError, OSError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise NotFetched(f"the download from {host} failed ({cause})") from None


def save(read: Callable[[int], bytes], path: str, sha256: str | None, what: str) -> None:
    digest = hashlib.sha256()
    with open(path, "wb") as file:
        while data := read(_PIECE_BYTES):
            digest.update(data)
            file.write(data)
            if file.tell() > MAX_BYTES:
                raise NotFetched(f"{what} is over the limit of {MAX_BYTES >> 30} GiB")
    if sha256 not in (None, digest.hexdigest()):
        raise NotFetched(f"{what} has the SHA-256 {digest.hexdigest()}, not the pinned {sha256}")


def system_certificates() -> str | None:
    return next(filter(os.path.isfile, (os.environ.get("SSL_CERT_FILE", ""), *_SYSTEM_CERTIFICATES)), None)


def pip_certificates(python_prefix: str) -> str | None:
    """Mozilla's roots, for a bare image, which trusts no one."""
    pattern = f"{glob.escape(python_prefix)}/lib/python3*/site-packages/pip/_vendor/certifi/cacert.pem"
    return next(iter(glob.glob(pattern)), None)


def _open_within(url: str, seconds: float) -> BinaryIO:
    """In a thread, since nothing can interrupt a name's look-up, and each address has its own time-out."""
    outcome: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            context = ssl.create_default_context()
            if bundle := system_certificates() or pip_certificates(sys.prefix):
                context.load_verify_locations(bundle)
            opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))
            outcome.put(opener.open(_request(url), timeout=PATIENT_SECONDS))
        except Exception as error:  # noqa: BLE001 - raised again by the waiting thread
            outcome.put(error)

    threading.Thread(target=attempt, daemon=True).start()
    response: BinaryIO | Exception = outcome.get(timeout=seconds)
    if isinstance(response, Exception):
        raise response
    return response


def _request(url: str) -> urllib.request.Request:
    parts = urllib.parse.urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), headers={"User-Agent": "anysky"})
    if login:
        token = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    return request
