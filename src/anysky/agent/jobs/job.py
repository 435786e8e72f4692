"""One job's record on the head's disk."""

from __future__ import annotations

import os
import time
from typing import Any

from anysky.agent import folder
from anysky.agent.changes import Changes
from anysky.agent.jobs.joblog import JobLog
from anysky.agent.jobs.placement import Cards
from anysky.agent.protocol.messages import JobOrder, JobReport

ROOT = "jobs"
_RECORD = "job.json"


class Job:
    """`phase` is `setup` or `run` while ranks may exist; `places` are then their nodes and cards."""

    def __init__(self, record: dict[str, Any], changes: Changes) -> None:
        self._record = record
        self._changes = changes
        self.id: int = record["order"]["id"]
        self.folder = os.path.join(ROOT, str(self.id))
        self.log = JobLog(self.folder)
        self.waiting_for: str | None = None
        self.is_stored = True
        if self.has_ended:
            self.log.close()

    @classmethod
    def create(cls, order: JobOrder, changes: Changes) -> Job:
        job = cls({"order": order, "status": "PENDING", "places": []}, changes)
        os.makedirs(job.folder, mode=0o700, exist_ok=True)
        job._store(job._record)
        changes.announce()
        return job

    @classmethod
    def load_all(cls, changes: Changes) -> list[Job]:
        os.makedirs(ROOT, exist_ok=True)
        records = [folder.read_json(os.path.join(ROOT, name, _RECORD)) for name in os.listdir(ROOT)]
        return sorted((cls(record, changes) for record in records if record), key=lambda job: job.id)

    @property
    def order(self) -> JobOrder:
        order: JobOrder = self._record["order"]
        return order

    @property
    def phase(self) -> str | None:
        return self._record.get("phase")

    @property
    def places(self) -> list[tuple[int, Cards]]:
        return [(node, cards) for node, cards in self._record["places"]]

    @property
    def needs_setup(self) -> bool:
        return bool(self.order["setup"]) and "setup_seconds" not in self._record

    @property
    def time_left(self) -> float | None:
        """Setup counts towards `max_duration`; waiting in the queue does not."""
        limit = self.order["max_duration"]
        return None if limit is None else max(0.0, limit - float(self._record.get("setup_seconds", 0)))

    @property
    def doom(self) -> dict[str, Any] | None:
        """The end that is decided for it, while its ranks are being stopped."""
        return self._record.get("doom")

    @property
    def grace_seconds(self) -> float:
        """What its ranks have left to save their work in."""
        return max(0.0, float(self.doom["grace_until"]) - time.time()) if self.doom else 0

    @property
    def has_ended(self) -> bool:
        return self._record.get("ended_at") is not None

    def report(self) -> JobReport:
        record = self._record
        return {
            "id": self.id,
            "status": record["status"],
            "reason": self.waiting_for or record.get("reason"),
            "exit_code": record.get("exit_code"),
            "started_at": record.get("started_at"),
            "ended_at": record.get("ended_at"),
            "interruption": record.get("interruption"),
            "may_linger": record.get("may_linger", False),
            "port": self.order.get("port"),
        }

    def wait_for(self, what: str | None) -> None:
        if what != self.waiting_for:
            self.waiting_for = what
            self._changes.announce()

    def begin(self, phase: str, places: list[tuple[int, Cards]]) -> None:
        self.waiting_for = None
        status = "SETTING_UP" if phase == "setup" else "RUNNING"
        begun = {"phase": phase, "places": places, "status": status, "started_at": time.time()}
        try:
            # Unrecorded, a restarted head could start it again on other nodes.
            self._store({**self._record, **begun})
        except OSError as error:
            self.end("FAILED_DRIVER", f"the head cannot record it: {error.strerror}", None)
        self._changes.announce()

    def finish_setup(self, note: str | None) -> None:
        seconds = time.time() - self._record["started_at"]
        self.update(phase=None, places=[], status="PENDING", setup_seconds=seconds, reason=note)

    def condemn(
        self,
        status: str,
        reason: str,
        exit_code: int | None = None,
        spare: int | None = None,
        interruption: str | None = None,
        grace: float = 0,
    ) -> None:
        """The first cause wins. The rank numbered `spare` ended by itself, so its daemons live on.

        With `grace`, the ranks get that many seconds to save their work.
        """
        if self.doom is None and not self.has_ended:
            doom = {"status": status, "reason": reason, "exit_code": exit_code, "spare": spare}
            told = {"interruption": interruption, "reason": reason} if interruption else {}
            self.update(doom={**doom, "grace_until": time.time() + grace if grace else 0}, **told)

    def end(self, status: str, reason: str | None, exit_code: int | None) -> None:
        self.waiting_for = None
        lost = f"{self.log.lost_bytes} bytes of its log were lost, because the head's disk was full"
        remarks = (reason or self._record.get("reason"), lost if self.log.lost_bytes else None)
        self.update(
            status=status,
            reason="; ".join(filter(None, remarks)) or None,
            exit_code=exit_code,
            ended_at=time.time(),
            order={**self.order, "envs": {}},
        )
        self.log.close()

    def update(self, **fields: object) -> None:
        """Takes effect even on a full disk, which must not keep a job open and its machines billing."""
        record = {**self._record, **fields}
        try:
            self._store(record)
        except OSError:
            self._record, self.is_stored = record, False
        self._changes.announce()

    def _store(self, record: dict[str, Any]) -> None:
        folder.write_json(os.path.join(self.folder, _RECORD), record)
        self._record, self.is_stored = record, True
