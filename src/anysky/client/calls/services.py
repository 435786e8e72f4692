"""Starting services, changing them, and asking about them."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from anysky.api.phrases import counted
from anysky.api.plans import Plan, dollars
from anysky.api.records import EventInfo
from anysky.api.services import (
    REPLICA_JOB,
    GatewayLog,
    ReplicaInfo,
    RollbackCall,
    ServeDownCall,
    ServeUpCall,
    ServeUpdateCall,
    ServiceInfo,
    ServiceStatus,
    UpdateMode,
)
from anysky.client.calls import cluster_changes, planning, reading
from anysky.client.calls.certificates import read_certificate
from anysky.client.calls.names import matching
from anysky.client.transport.connection import caller, caller_without_config, get, new_request_id, path, post
from anysky.errors import InvalidInputError, NotFoundError, ResourcesUnavailableError
from anysky.spec.replicas import replica_task, service_notes
from anysky.spec.task import TaskSpec
from anysky.whole_files import replacing

LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 0.5


class Version:
    """What a service is to be. Making one checks the task's files, and plans a replica."""

    def __init__(self, task: TaskSpec, config_flags: Sequence[str] = ()) -> None:
        self._task = task
        replica, self.spec = replica_task(task)
        self._certificate = read_certificate(self.spec.tls) if self.spec.tls else None
        self._submission = cluster_changes.Submission(replica, None, config_flags)
        self.plan: Plan = planning.plan([replica], False, config_flags, may_wait=True)
        if not (offers := self.plan.tasks[0].offers):
            raise ResourcesUnavailableError(
                self.plan.tasks[0].explanation(), "\n".join(self.plan.notes) or None
            )
        self.ceiling = max(offer.hourly_cost for offer in offers)
        self.notes = [*self._submission.notes, *service_notes(task), *self._on_cost()]

    def up(self, name: str, host: str, port: int | None, say: cluster_changes.Say) -> ServiceInfo:
        call = ServeUpCall(**self._call(say), host=host, port=port)
        return post(path("services", name, "up"), call, ServiceInfo)

    def update(self, name: str, mode: UpdateMode, say: cluster_changes.Say) -> ServiceInfo:
        return post(
            path("services", name, "update"), ServeUpdateCall(**self._call(say), mode=mode), ServiceInfo
        )

    def _call(self, say: cluster_changes.Say) -> dict[str, Any]:
        wish = replace(self._submission.for_later(say, ceiling=self.ceiling), task=self._task)
        return {
            "caller": caller(),
            "request_id": new_request_id(),
            "replica": wish,
            "certificate": self._certificate,
        }

    def _on_cost(self) -> list[str]:
        policy = self.spec.replica_policy
        most = policy.most + policy.num_overprovision + policy.most * policy.dynamic_ondemand_fallback
        if not self.ceiling * most:
            return []
        return [
            f"It has up to {counted(most, 'replica')}, and more during an update, "
            f"at up to {dollars(self.ceiling)} an hour each."
        ]


def new_name() -> str:
    return f"sky-service-{os.urandom(2).hex()}"


def roll_back(name: str, version: int | None, mode: UpdateMode) -> ServiceInfo:
    who, request_id = caller_without_config(), new_request_id()
    call = RollbackCall(caller=who, request_id=request_id, version=version, mode=mode)
    return post(path("services", name, "rollback"), call, ServiceInfo)


def listing(patterns: Sequence[str] = ()) -> list[ServiceInfo]:
    known = {each.name: each for each in get(path("services"), list[ServiceInfo])}
    return [known[name] for name in matching(list(known), patterns, "service", "anysky serve status")]


def named(name: str) -> ServiceInfo:
    if found := [each for each in listing([name]) if each.name == name]:
        return found[0]
    raise NotFoundError(f"There is no service named {name}.", "Name one service, with no wildcard.")


def down(name: str, purge: bool, replica_id: int | None = None) -> None:
    who, request_id = caller_without_config(), new_request_id()
    call = ServeDownCall(caller=who, request_id=request_id, purge=purge, replica_id=replica_id)
    post(path("services", name, "down"), call, type(None))


def await_gone(name: str, on_news: Callable[[ServiceInfo], None]) -> None:
    while found := [
        each for each in listing() if (each.name, each.status) == (name, ServiceStatus.SHUTTING_DOWN)
    ]:
        on_news(found[0])
        time.sleep(_POLL_SECONDS)


def replica(name: str, replica_id: int) -> ReplicaInfo:
    return get(path("services", name, "replicas", str(replica_id)), ReplicaInfo)


def replica_log(replica: ReplicaInfo, follow: bool, tail: int) -> Iterator[bytes]:
    log = reading.follow_log(replica.cluster_hash, REPLICA_JOB, follow, tail)
    return (item for item in log if isinstance(item, bytes))


def history(name: str, follow: bool = False, tail: int = 0) -> Iterator[EventInfo]:
    """Following ends when the service does."""
    news = get(path("services", name, "events"), list[EventInfo])
    last = news[-1].sequence
    yield from news[-tail:]
    with contextlib.suppress(NotFoundError):
        while follow:
            time.sleep(_POLL_SECONDS)
            for event in get(path("services", name, "events", after=last), list[EventInfo]):
                last = event.sequence
                yield event


def gateway_log(name: str, follow: bool = False, tail: int = 0) -> Iterator[bytes]:
    log = get(path("services", name, "gateway-log"), GatewayLog)
    yield b"".join(log.text.encode().splitlines(keepends=True)[-tail:])
    with contextlib.suppress(NotFoundError):
        while follow:
            time.sleep(_POLL_SECONDS)
            log = get(path("services", name, "gateway-log", offset=log.offset), GatewayLog)
            yield log.text.encode()


def history_log(name: str, follow: bool = False, tail: int = 0) -> Iterator[bytes]:
    for event in history(name, follow, tail):
        yield f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(event.time))}  {event.message}\n".encode()


def save_logs(
    name: str, logs: dict[str, Iterator[bytes]], folder: str | None = None, kind: str = "service"
) -> str:
    """Returns the folder that now has a file for each."""
    stamped = f"~/sky_logs/{kind}/{name}_{time.strftime('%Y-%m-%d-%H-%M-%S')}"
    place = Path(folder or stamped).expanduser()
    try:
        place.mkdir(parents=True, exist_ok=True)
        for label, log in logs.items():
            with replacing(place / f"{label}.log") as file:
                file.writelines(log)
    except OSError as error:
        raise InvalidInputError(f"Cannot write to {place}: {error.strerror}.") from error
    return str(place)
