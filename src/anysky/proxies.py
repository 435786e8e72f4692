"""Which proxy a caller's variables name for a URL."""

from collections.abc import Mapping
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]


def proxy_for(url: str, variables: Mapping[str, str]) -> str | None:
    """Only HTTPS goes through one, since the proxy could read anything else."""
    parts = urlsplit(url)
    proxy = variables.get("https_proxy") or variables.get("HTTPS_PROXY")
    spared = {"no": variables.get("no_proxy") or variables.get("NO_PROXY") or ""}
    hosts = (parts.hostname or "", parts.netloc.rpartition("@")[2])
    if not proxy or parts.scheme != "https" or any(proxy_bypass_environment(each, spared) for each in hosts):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
