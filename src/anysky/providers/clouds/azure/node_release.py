#!/usr/bin/python3
"""Takes the place of `poweroff` on an Azure node, where a guest that halts is still billed.

It has Azure deallocate or delete the machine, as its tag says, with the machine's own identity. It runs on
the image's Python, and tries until it succeeds, since a new role can take ten minutes to count.
"""

from __future__ import annotations

import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.request
from typing import Any

SETTINGS = "/etc/anysky-azure.json"
POWER_OFF_TAG = "anysky-power-off"  # `deletes`, or else it stops
STOPPED_BY_TAG = "anysky-stopped-by"  # `node` or `server`, until the next start
_LONGEST_PAUSE_SECONDS = 60
_TRIES_BEFORE_LESS = 3


def _call(method: str, url: str, headers: dict[str, str], body: Any = None) -> Any:
    data = None if method == "GET" else b"" if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        url, data, {**headers, "Content-Type": "application/json"}, method=method
    )
    # Plain HTTP is the metadata service's, which no proxy can reach.
    proxies = urllib.request.ProxyHandler(None if url.startswith("https:") else {})
    with urllib.request.build_opener(proxies).open(request, timeout=30) as reply:
        return json.loads(reply.read() or b"null")


def release(settings: dict[str, str], settles_for_less: bool) -> None:
    """Deallocating is what ends the billing, so in the end neither a tag nor a deletion may hold it up."""
    service, local = f"{settings['metadata']}/metadata", {"Metadata": "true"}
    own = _call("GET", f"{service}/instance/compute?api-version=2021-02-01", local)["resourceId"]
    asked = "api-version=2018-02-01&resource=https%3A%2F%2Fmanagement.azure.com%2F"
    token = _call("GET", f"{service}/identity/oauth2/token?{asked}", local)["access_token"]
    signed = {"Authorization": f"Bearer {token}"}
    machine, version = settings["management"] + own, f"?api-version={settings['version']}"
    try:
        tags = _call("GET", machine + version, signed).get("tags") or {}
        if tags.get(POWER_OFF_TAG) == "deletes":
            _call("DELETE", machine + version, signed)
            return
        if tags.get(STOPPED_BY_TAG) != "node":
            _call("PATCH", machine + version, signed, {"tags": {**tags, STOPPED_BY_TAG: "node"}})
    except urllib.error.HTTPError:
        if not settles_for_less:
            raise
    _call("POST", f"{machine}/deallocate{version}", signed)


def main() -> None:
    import syslog  # which the server, reading the names above, may not have

    with open(SETTINGS) as file:
        settings = json.load(file)
    if os.geteuid():
        sys.exit("poweroff: only root may do that")
    if os.fork():
        return None
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    failures = 0
    while True:
        try:
            return release(settings, failures >= _TRIES_BEFORE_LESS)
        except (OSError, ValueError, KeyError, http.client.HTTPException) as error:
            failures += 1
            syslog.syslog(f"anysky cannot release this machine: {error}")
            time.sleep(min(2**failures, _LONGEST_PAUSE_SECONDS))


if __name__ == "__main__":
    main()
