"""What a bid and its machines mean for a group. The head's id is the bid's, and workers add their rank."""

import time

from msgspec import Struct

from anysky.providers.contract import NodeState
from anysky.providers.errors import NoCapacity, ProviderError
from anysky.providers.rest.instances import Instance, epoch_seconds

_PATIENCE_SECONDS = 300  # two auctions
_STATES: dict[str, NodeState] = {  # of a machine whose bid has won
    **dict.fromkeys(("NEW", "CONFIRMED", "SCHEDULED", "INITIALIZING", "STARTING"), "pending"),
    **dict.fromkeys(("PAUSED", "STOPPED", "PREEMPTED"), "pending"),
    **dict.fromkeys(("RUNNING", "PREEMPTING", "RELOCATING"), "running"),
    "STOPPING": "stopping",
}


class Bid(Struct):
    fid: str
    name: str
    status: str
    instance_type: str
    instance_quantity: int
    created_at: str
    region: str | None = None


class Machine(Struct):
    fid: str
    name: str
    status: str
    bid: str | None = None
    ssh_destination: str | None = None
    private_ip: str | None = None


def instances_of(bid: Bid, machines: list[Machine], instance_type: str | None) -> list[Instance]:
    past = ("STATUS_REPLACED", "STATUS_TERMINATED")
    own = [each for each in machines if each.bid == bid.fid and each.status not in past]
    own.sort(key=lambda each: (len(each.name), each.name, each.fid))
    own += [Machine("", "", status="STATUS_NEW")] * (bid.instance_quantity - len(own))
    instances = []
    for rank, machine in enumerate(own[: bid.instance_quantity]):
        status = machine.status.removeprefix("STATUS_")
        state, reason, failure = _fate(bid, status)
        host, _, port = (machine.ssh_destination or "").partition(":")
        instance = Instance(
            id=f"{bid.fid}.{rank}" if rank else bid.fid,
            name=f"{bid.name}-{rank}",
            state=state,
            reason=reason,
            failure=failure,
            is_preempted=status in ("PREEMPTING", "PREEMPTED") and state not in ("pending", "stopped"),
            address=host or None,
            ssh_port=int(port) if port.isdecimal() else 22,
            internal_address=machine.private_ip,
            region=bid.region,
            instance_type=instance_type,
            use_spot=True,
            created_at=epoch_seconds(bid.created_at),
            raw=bid,
        )
        instances.append(instance)
    return instances


def _fate(bid: Bid, status: str) -> tuple[NodeState, str | None, ProviderError | None]:
    """From the bid's status and the machine's."""
    is_on = status != "ERROR" and _STATES.get(status) != "pending"  # as one of a new status may be
    if bid.status == "Terminated":
        return "stopping" if is_on else "gone", "its bid was cancelled", None
    if bid.status == "Paused":
        return "stopping" if is_on else "stopped", "its bid is paused", None
    if bid.status == "Open" and status == "PREEMPTED":
        return "stopping", "it was outbid", None
    if bid.status == "Open" and not is_on:
        made = epoch_seconds(bid.created_at) or time.time()
        is_late = status == "NEW" and time.time() - made > _PATIENCE_SECONDS
        lost = NoCapacity("the bid won no auction", "A higher `resources.max_hourly_cost` bids more.")
        return (
            "pending",
            "waiting for Mithril's auction, which runs every 2 minutes",
            lost if is_late else None,
        )
    state = _STATES.get(status, "unknown") if bid.status in ("Open", "Allocated", "Preempting") else "unknown"
    said = f"Mithril says that it is {status.lower()}"
    return state, None if status == "RUNNING" else said, ProviderError(said) if status == "ERROR" else None
