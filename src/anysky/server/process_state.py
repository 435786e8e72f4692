"""What belongs to this server process, whoever is calling."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from anysky.api.calls import Caller
from anysky.errors import TooManySignInsError
from anysky.server.access.credential_homes import Homes
from anysky.server.access.passwords import Passwords
from anysky.server.access.throttle import Throttle
from anysky.server.answer_cache import AnswerCache
from anysky.server.capacity import Capacity
from anysky.server.telemetry import Telemetry
from anysky.spec.live_config import Settings

CALL_SECONDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, float("inf"))


@dataclass
class Traffic:
    open_calls: int = 0
    open_streams: int = 0
    last_call_at: float = field(default_factory=time.monotonic)
    answers: Counter[tuple[str, int]] = field(default_factory=Counter)  # by route and status
    within: Counter[tuple[str, float]] = field(default_factory=Counter)  # by route and bound of CALL_SECONDS
    seconds: dict[str, float] = field(default_factory=dict)

    def note(self, route: str, status: int, seconds: float | None) -> None:
        """A stream has no time that would mean anything."""
        self.answers[route, status] += 1
        if seconds is not None:
            self.within.update((route, bound) for bound in CALL_SECONDS if seconds <= bound)
            self.seconds[route] = self.seconds.get(route, 0) + seconds


class ProcessState:
    def __init__(self, home: Path, settings: Settings, homes: Homes, is_team: bool = False) -> None:
        self.home = home
        self.settings = settings
        self.homes = homes
        self.is_team = is_team
        self.url = ""
        self.own_token = secrets.token_urlsafe(32)
        self.stopping = asyncio.Event()
        self.capacity = Capacity.here()
        self.turns = asyncio.Semaphore(self.capacity.calls)
        self.passwords = Passwords(self.capacity.password_hashes)
        self.calls = Throttle("calls from you")
        self.sign_ins = Throttle("failed sign-ins", TooManySignInsError)
        self.traffic = Traffic()
        self.telemetry = Telemetry(settings)
        self.declared_workspaces: object = None  # as last stored
        self.open_loopback: Callable[[], Awaitable[int]]  # gives its port
        self.operator = Caller()  # who last opened the dashboard from this machine, and with what credentials
        self.used_tickets: dict[str, float] = {}  # until when each would have been good
        self.recall = AnswerCache()
