"""Finds the caller's contexts, by kubectl's rules."""

import base64
import binascii
import contextlib
import functools
import hashlib
import ipaddress
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from anysky.providers.errors import CredentialsError, NotSetUp
from anysky.spec.text import TextError, decoded
from anysky.spec.yaml_documents import parse_foreign

IN_CLUSTER = "in-cluster"
SERVICE_ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_LOOPBACK = ("127.0.0.1", "localhost", "::1", "0.0.0.0")


@dataclass(frozen=True)
class KubeContext:
    """`cluster` and `user` are a kubeconfig's entries, with their paths made absolute."""

    name: str
    namespace: str
    cluster: dict[str, Any]
    user: dict[str, Any] = field(repr=False)

    @property
    def server(self) -> str:
        server = str(self.cluster.get("server") or "").rstrip("/")
        if not server:
            raise self.fault("it names no cluster with a `server`")
        return server if "://" in server else f"https://{server}"

    @property
    def fingerprint(self) -> str:
        """Tells clusters apart, since names such as `default` and tunnels' addresses are used for many."""
        authority, server = self.pem(self.cluster, "certificate-authority"), self.server
        with contextlib.suppress(ValueError):  # the first call says what is wrong with the address
            if authority and urlsplit(server).hostname in _LOOPBACK:
                server = urlsplit(server).path  # its port changes with each restart
        parts = (server, self.cluster.get("tls-server-name"), b"".join((authority or b"").split()))
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    def pem(self, entry: Mapping[str, Any], key: str) -> bytes | None:
        try:
            if data := entry.get(f"{key}-data"):
                return base64.b64decode(data)
            return Path(entry[key]).read_bytes() if entry.get(key) else None
        except OSError as error:
            raise self.fault(f"cannot read its {key}, {entry[key]}: {error.strerror}") from None
        except (binascii.Error, TypeError, ValueError):
            raise self.fault(f"its {key}-data is not base64") from None

    def fault(self, problem: str, hint: str | None = None) -> CredentialsError:
        return CredentialsError(f"context {self.name}: {problem}", hint, scope="region")


@dataclass(frozen=True)
class Kubeconfig:
    contexts: dict[str, KubeContext]
    current: str | None


def kubeconfig_paths(variables: Mapping[str, str]) -> list[str]:
    if listed := variables.get("KUBECONFIG"):
        return [path for path in listed.split(os.pathsep) if path]
    home = variables.get("HOME") or variables.get("USERPROFILE")
    return [os.path.join(home, ".kube", "config")] if home else []


def load(paths: Sequence[str], variables: Mapping[str, str]) -> Kubeconfig:
    """Of several files, the first to name a thing wins."""
    files = [content for path in paths if (content := _read(path))]
    clusters, users, entries = (
        {name: entry for file in reversed(files) for name, entry in file[kind].items()}
        for kind in ("cluster", "user", "context")
    )
    contexts = {
        name: KubeContext(
            name,
            str(entry.get("namespace") or "default"),
            _with_proxy(clusters.get(str(entry.get("cluster")), {}), variables),
            users.get(str(entry.get("user")), {}),
        )
        for name, entry in entries.items()
    }
    if own := _in_cluster(variables):
        contexts.setdefault(IN_CLUSTER, own)
    if not contexts:
        where = " or ".join(paths) or "a kubeconfig"
        raise NotSetUp(f"no context in {where}", "Set KUBECONFIG, or make a cluster with `anysky local up`.")
    current = next((file["current"] for file in files if file["current"]), IN_CLUSTER if own else None)
    return Kubeconfig(contexts, current)


def _with_proxy(cluster: dict[str, Any], variables: Mapping[str, str]) -> dict[str, Any]:
    """Private clusters are often reached through `HTTPS_PROXY`, which kubectl obeys."""
    proxy, server = variables.get("HTTPS_PROXY") or variables.get("https_proxy"), str(cluster.get("server"))
    if not proxy or cluster.get("proxy-url") or server.startswith("http://"):
        return cluster
    with contextlib.suppress(ValueError):  # the first call says what is wrong with the address
        address = urlsplit(server if "://" in server else f"https://{server}")
        host, port = address.hostname or "", address.port or 443
        exempt = (variables.get("NO_PROXY") or variables.get("no_proxy") or "").lower().split(",")
        if not any(_exempts(each.strip(), host, port) for each in (*_LOOPBACK, "127.0.0.0/8", *exempt)):
            return cluster | {"proxy-url": proxy if "://" in proxy else f"http://{proxy}"}
    return cluster


def _exempts(entry: str, host: str, port: int) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").removeprefix("*")
    return entry == "*" or (bool(name) and (host == name or host.endswith("." + name.lstrip("."))))


def _read(path: str) -> dict[str, Any] | None:
    try:
        return _parse(path, Path(path).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise CredentialsError(f"cannot read {path}: {error.strerror}") from None


@functools.lru_cache(maxsize=16)
def _parse(path: str, content: bytes) -> dict[str, Any]:
    try:
        document = parse_foreign(decoded(content, "replace"))
        parsed: dict[str, Any] = {"current": str(document.get("current-context") or "")}
        for kind in ("cluster", "user", "context"):
            entries = document.get(f"{kind}s") or []
            parsed[kind] = {str(each["name"]): _anchored(each.get(kind) or {}, path) for each in entries}
    except TextError as error:
        line = f":{error.place[0]}" if error.place else ""
        limit = f". {error.message.rstrip('.')}" if "the limit of" in error.message else ""
        raise CredentialsError(f"{path}{line} is not valid YAML{limit}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise CredentialsError(f"{path} is not a kubeconfig", "`kubectl config view` says why.") from None
    return parsed


def _anchored(entry: dict[str, Any], path: str) -> dict[str, Any]:
    folder = os.path.dirname(path)
    entry = entry | {key: os.path.join(folder, entry[key]) for key in _FILE_KEYS if entry.get(key)}
    if (plugin := entry.get("exec")) and os.sep in plugin["command"]:
        entry["exec"] = plugin | {"command": os.path.join(folder, plugin["command"])}
    return entry


def _in_cluster(variables: Mapping[str, str]) -> KubeContext | None:
    host, folder = variables.get("KUBERNETES_SERVICE_HOST"), SERVICE_ACCOUNT_FOLDER
    if not host or not os.access(folder / "token", os.R_OK):
        return None
    address = f"{f'[{host}]' if ':' in host else host}:{variables.get('KUBERNETES_SERVICE_PORT', '443')}"
    named = folder / "namespace"
    return KubeContext(
        IN_CLUSTER,
        named.read_text().strip() if named.exists() else "default",
        {"server": f"https://{address}", "certificate-authority": str(folder / "ca.crt")},
        {"tokenFile": str(folder / "token")},
    )
