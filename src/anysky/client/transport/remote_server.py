"""Connects to a team's server: through the proxy that the environment names, if any, and with TLS."""

import base64
import http.client
import socket
import ssl
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from anysky.client.transport.endpoint import Remote
from anysky.errors import ApiServerConnectionError

_CONNECT_SECONDS = 10


def connect(remote: Remote) -> socket.socket:
    """Raises OSError for what may pass."""
    parts = remote.parts
    host, is_secure = parts.hostname or "", parts.scheme == "https"
    port, proxy = parts.port or (443 if is_secure else 80), getproxies_environment().get("https")
    if is_secure and proxy and not proxy_bypass_environment(host):
        connection = _through(proxy, host, port)
    else:
        connection = socket.create_connection((host, port), _CONNECT_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not is_secure:
        return connection
    trust = ssl.create_default_context(cadata=remote.authority)
    trust.check_hostname = not remote.is_pinned
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # it refuses most certificates that people make themselves
    try:
        return trust.wrap_socket(connection, server_hostname=host)
    except ssl.SSLCertVerificationError as error:
        hint = "If it comes from an authority of your own, give that to `anysky api login --ca-file`."
        raise ApiServerConnectionError(
            f"The certificate of {remote.url} is not trusted: {error.verify_message}.", hint
        ) from None
    except ssl.SSLError as error:
        if error.reason not in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            raise
        raise ApiServerConnectionError(
            f"{remote.url} does not speak TLS.", "Try http:// in its place."
        ) from None


def _through(proxy: str, host: str, port: int) -> socket.socket:
    parts, headers = urlsplit(proxy if "://" in proxy else f"http://{proxy}"), {}
    if parts.username:
        pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    tunnel = http.client.HTTPConnection(parts.hostname or "", parts.port, timeout=_CONNECT_SECONDS)
    tunnel.set_tunnel(host, port, headers)
    tunnel.connect()
    connection: socket.socket = tunnel.sock
    return connection
