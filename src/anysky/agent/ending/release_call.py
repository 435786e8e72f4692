"""Ends a node's billing by a call to its provider's API, where powering off would not."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import ssl
import sys
import urllib.error
import urllib.request
from typing import TypedDict

from anysky.agent import folder
from anysky.agent.protocol.messages import Ending
from anysky.agent.tools.download import pip_certificates, system_certificates

_SECONDS = 30
_MOST_BYTES = 1024 * 1024


class _Needed(TypedDict):
    method: str
    url: str
    headers: dict[str, str]


class TokenCall(_Needed, total=False):
    body: str
    field: str  # of its JSON reply, that holds the token. Without one, the whole reply does.


class ReleaseCall(_Needed, total=False):
    """In its texts, `${NODE_ID}`, `${TOKEN}` and `${env:NAME}` are filled in on the node."""

    body: str
    token: TokenCall  # made first, for `${TOKEN}`


class CallEnding(Ending):
    """Of the kind `call`. With no call for what is asked, only the server can end the billing."""

    stop: ReleaseCall | None
    down: ReleaseCall | None


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def make(call: ReleaseCall, node_id: str) -> None:
    """Raises OSError, whose text holds no key."""
    values = {"NODE_ID": node_id}
    if token := call.get("token"):
        text = _send(token, token.get("body"), values)
        try:
            values["TOKEN"] = str(json.loads(text)[token["field"]]) if "field" in token else text.strip()
        except (ValueError, LookupError, TypeError):
            raise OSError("the reply holds no token") from None
    _send(call, call.get("body"), values)


def _send(call: _Needed, body: str | None, values: dict[str, str]) -> str:
    def filled(text: str) -> str:
        return re.sub(r"\$\{(NODE_ID|TOKEN|env:\w+)\}", lambda name: _value(name[1], values), text)

    headers = {"User-Agent": "anysky", **{name: filled(value) for name, value in call["headers"].items()}}
    url = filled(call["url"])
    request = urllib.request.Request(
        url, filled(body).encode() if body else None, headers, method=call["method"]
    )
    # Plain HTTP is a metadata service's, which no proxy can reach.
    proxies = urllib.request.ProxyHandler(None if url.startswith("https:") else {})
    try:
        with urllib.request.build_opener(_NoRedirects, proxies, _trusting()).open(
            request, timeout=_SECONDS
        ) as reply:
            return str(reply.read(_MOST_BYTES).decode(errors="replace"))
    except urllib.error.HTTPError as error:
        raise OSError(f"{request.host} answered {error.code}") from None
    except (http.client.HTTPException, ValueError) as error:
        raise OSError(f"cannot call {request.host}: {type(error).__name__}") from None


def _trusting() -> urllib.request.HTTPSHandler:
    """A bare image has no certificates of its own."""
    lent = folder.LENT_CERTIFICATES if os.path.isfile(folder.LENT_CERTIFICATES) else None
    bundle = system_certificates() or lent or pip_certificates(sys.prefix)
    return urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=bundle))


def _value(name: str, values: dict[str, str]) -> str:
    """A container's variables reach its first process, but not a login."""
    if name in values:
        return values[name]
    name = name.partition(":")[2]
    if name in os.environ:
        return os.environ[name]
    with contextlib.suppress(OSError), open("/proc/1/environ", errors="replace") as file:
        for entry in file.read().split("\0"):
            if entry.startswith(f"{name}="):
                return entry.partition("=")[2]
    raise OSError(f"this node has no {name}")
