"""The SDK's calls for services, under SkyPilot's names and arguments."""

import codecs
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import IO, Literal, get_args

from anysky.api.services import ServiceInfo, UpdateMode
from anysky.client.calls import services
from anysky.client.calls.names import as_list
from anysky.client.sdk.results import RequestId
from anysky.errors import InvalidInputError
from anysky.spec.sdk import Task
from anysky.spec.units import parse_choice

Component = Literal["controller", "load_balancer", "replica"]


def up(
    task: Task, service_name: str | None = None, *, host: str = services.LOOPBACK, port: int | None = None
) -> RequestId[tuple[str, str]]:
    """Starts a service. Resolves to its name and endpoint, which holds requests until a replica is ready."""
    info = _version(task).up(service_name or services.new_name(), host, port, lambda _: None)
    return RequestId._resolved((info.name, info.endpoint or ""))


def update(task: Task, service_name: str, mode: UpdateMode = "rolling") -> RequestId[None]:
    """Gives a service a new version. The old replicas serve until the new ones are ready."""
    services.named(service_name)
    _version(task).update(service_name, _mode(mode), lambda _: None)
    return RequestId._resolved(None)


def rollback(service_name: str, version: int | None = None, mode: UpdateMode = "rolling") -> RequestId[None]:
    """Goes back to `version`, or to the latest earlier one that has served."""
    services.roll_back(service_name, version, _mode(mode))
    return RequestId._resolved(None)


def status(service_names: str | Sequence[str] | None = None) -> RequestId[list[ServiceInfo]]:
    """Lists services with their replicas, by default all."""
    return RequestId._resolved(services.listing(as_list(service_names)))


def down(
    service_names: str | Sequence[str] | None = None, all: bool = False, purge: bool = False
) -> RequestId[None]:
    """Deletes services, and returns once their replicas are confirmed gone."""
    if bool(service_names) == all:
        raise InvalidInputError("Give the names of services, or all=True.")
    names = [each.name for each in services.listing(as_list(service_names))]
    for name in names:
        services.down(name, purge)
    for name in names:
        services.await_gone(name, lambda _: None)
    return RequestId._resolved(None)


def terminate_replica(service_name: str, replica_id: int, purge: bool = False) -> RequestId[None]:
    """Drains one replica, and replaces it."""
    services.down(service_name, purge, replica_id)
    return RequestId._resolved(None)


def tail_logs(
    service_name: str,
    target: Component,
    replica_id: int | None = None,
    follow: bool = True,
    output_stream: IO[str] | None = None,
    tail: int | None = None,
) -> None:
    """Prints the log of a `replica`, the gateway (`load_balancer`) or the service itself (`controller`)."""
    for text in codecs.iterdecode(_log(service_name, target, replica_id, follow, tail), "utf-8", "replace"):
        (output_stream or sys.stdout).write(text)


def sync_down_logs(
    service_name: str,
    local_dir: str,
    *,
    targets: Component | Sequence[Component] | None = None,
    replica_ids: Sequence[int] | None = None,
    tail: int | None = None,
) -> None:
    """Writes a file for each log into `local_dir`. By default, all of them."""
    logs = {}
    for target in as_list(targets) or get_args(Component):
        if target != "replica":
            logs[target] = _log(service_name, target, None, False, tail)
            continue
        for number in replica_ids or [each.replica_id for each in services.named(service_name).replicas]:
            logs[f"replica-{number}"] = _log(service_name, target, number, False, tail)
    services.save_logs(service_name, logs, local_dir)


def _log(name: str, target: str, replica_id: int | None, follow: bool, tail: int | None) -> Iterator[bytes]:
    parse_choice(target, get_args(Component))
    if (target == "replica") != (replica_id is not None):
        raise InvalidInputError("`replica_id` goes with the target `replica`, and with no other.")
    if replica_id is not None:
        return services.replica_log(services.replica(name, replica_id), follow, tail or 0)
    return (services.history_log if target == "controller" else services.gateway_log)(name, follow, tail or 0)


def _mode(mode: UpdateMode) -> UpdateMode:
    return "rolling" if parse_choice(mode, get_args(UpdateMode)) == "rolling" else "blue_green"


def _version(task: Task) -> services.Version:
    version = services.Version(task._to_spec())
    for note in version.notes:
        warnings.warn(note, stacklevel=3)
    return version
