"""An instance as Oracle lists it, and its addresses, which are listed apart."""

from datetime import datetime

from anysky.providers.clouds.oci.api import Camel, every
from anysky.providers.clouds.oci.machines import type_of
from anysky.providers.clouds.oci.tenancy import zone_of
from anysky.providers.contract import NodeState
from anysky.providers.errors import NotReady
from anysky.providers.rest.api import Api, segment
from anysky.providers.rest.instances import Instance

_STATES: dict[str, NodeState] = {
    **dict.fromkeys(("PROVISIONING", "STARTING"), "pending"),
    **dict.fromkeys(("STOPPING", "TERMINATING"), "stopping"),
    "RUNNING": "running",
    "STOPPED": "stopped",
    "TERMINATED": "gone",
}


class _Size(Camel, rename={"memory_gb": "memoryInGBs"}):
    ocpus: float | None = None
    memory_gb: float | None = None


class _Source(Camel, rename={"size": "bootVolumeSizeInGBs"}):
    size: int | None = None


class _Attachment(Camel):
    lifecycle_state: str
    vnic_id: str | None = None


class _Vnic(Camel):
    is_primary: bool | None = None
    private_ip: str | None = None
    public_ip: str | None = None


class Listed(Camel):
    id: str
    lifecycle_state: str
    compartment_id: str
    availability_domain: str
    shape: str
    time_created: datetime
    display_name: str | None = None
    shape_config: _Size | None = None
    source_details: _Source | None = None
    preemptible_instance_config: object = None

    def as_instance(self, region: str | None) -> Instance:
        status, size = self.lifecycle_state, self.shape_config or _Size()
        state, is_spot = _STATES.get(status, "unknown"), self.preemptible_instance_config is not None
        return Instance(
            id=self.id,
            name=self.display_name or "",
            state=state,
            reason=None if state in ("pending", "running") else f"Oracle lists it as {status}",
            is_preempted=is_spot and status in ("TERMINATING", "TERMINATED"),
            region=region,
            zone=zone_of(region, self.availability_domain),
            instance_type=type_of(self.shape, size.ocpus, size.memory_gb),
            use_spot=is_spot,
            disk_size=(self.source_details.size if self.source_details else None) or 0,
            created_at=self.time_created.timestamp(),
            raw=self,
        )


async def addresses_of(api: Api, instance: Listed) -> tuple[str | None, str | None]:
    """The public and the private one. They last as long as the instance."""
    asked = {"compartmentId": instance.compartment_id, "instanceId": instance.id}
    for each in await every(api, "/vnicAttachments", _Attachment, **asked):
        if each.lifecycle_state == "ATTACHED" and each.vnic_id:
            vnic = await api.get(f"/vnics/{segment(each.vnic_id)}", _Vnic)
            if vnic.is_primary:
                return vnic.public_ip, vnic.private_ip
    raise NotReady("its network interface is not attached yet")
