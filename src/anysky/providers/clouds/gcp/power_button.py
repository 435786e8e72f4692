"""Runs on a node with a service account, as its `poweroff`. Python 3.8's standard library only.

A machine that halts is only stopped, and a TPU goes on billing. So this asks the API. It stands in for the
command, so that the boot timer is covered too, and a machine that is refused still halts.
"""

from __future__ import annotations

import json
import os
import sys
import time
import urllib.request
from typing import Any

ORDER = "/etc/anysky-power.json"
EFFECT_KEY = "anysky-power-off"
BY_ITSELF = "It powered itself off."
_PAUSE_SECONDS = 5
_MACHINE_TRIES, _TPU_TRIES = 3, 720


class Button:
    def __init__(self, order: dict[str, Any]) -> None:
        self._order = order
        self._is_marked = False

    def press(self) -> bool:
        """False if the machine is to halt in the ordinary way."""
        order = self._order
        if not order["is_tpu"]:
            if self._about(f"attributes/{EFFECT_KEY}") != "delete":
                return False
            self._call("DELETE", order["url"] + self._about("name"))
        elif order["delete_url"] and self._has_deferred():
            pass
        elif order["delete_url"] or self._about(f"attributes/{EFFECT_KEY}") == "delete":
            self._call("DELETE", order["delete_url"] or order["url"])
        else:
            if not self._is_marked:
                self._is_marked = True  # even if it fails, which must not keep the TPU running
                self._call("PATCH", order["url"] + "?updateMask=description", {"description": BY_ITSELF})
            self._call("POST", order["url"] + ":stop", {})
        return True

    def _has_deferred(self) -> bool:
        """All hosts go at once, and the head may still be waiting to hand over its logs."""
        seconds = self._order["worker_seconds"]
        if not seconds:
            return False
        head = self._call("GET", self._order["url"])["networkEndpoints"][0]["ipAddress"]
        if head == self._about("network-interfaces/0/ip"):
            return False
        if os.fork():
            return True
        os.setsid()
        time.sleep(seconds)
        self._order["worker_seconds"] = 0
        return False

    def _about(self, item: str) -> str:
        url = f"{self._order['metadata']}/instance/{item}"
        return _send("GET", url, {"Metadata-Flavor": "Google"}, None, {})

    def _call(self, method: str, url: str, body: object = None) -> Any:
        token = json.loads(self._about("service-accounts/default/token"))["access_token"]
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        return json.loads(
            _send(method, url, headers, None if body is None else json.dumps(body).encode(), None)
        )


def _send(method: str, url: str, headers: dict[str, str], body: bytes | None, proxies: Any) -> str:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    with opener.open(urllib.request.Request(url, body, headers, method=method), timeout=30) as reply:
        return str(reply.read().decode())


def main() -> None:
    with open(ORDER) as file:
        order = json.load(file)
    button = Button(order)
    for _ in range(_TPU_TRIES if order["is_tpu"] else _MACHINE_TRIES):
        try:
            if button.press():
                return
            break
        except (OSError, ValueError, LookupError) as error:
            print(f"anysky: cannot end this node's billing through the API: {error}", file=sys.stderr)
            time.sleep(_PAUSE_SECONDS)
    os.execv("/sbin/poweroff", ["poweroff", *sys.argv[1:]])


if __name__ == "__main__":
    main()
