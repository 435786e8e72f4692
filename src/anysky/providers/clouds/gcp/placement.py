"""All that is decided about a group before anything is created. It is stored, so its shape must last."""

import asyncio
from typing import Any, Literal

import msgspec

from anysky.api.plans import Offer
from anysky.providers.clouds.gcp import (
    allowances,
    disks,
    guest,
    hardware,
    images,
    names,
    network,
    power_button,
)
from anysky.providers.clouds.gcp.api import Project
from anysky.providers.clouds.gcp.failures import Item
from anysky.providers.clouds.gcp.settings import Settings, account_named, email_of
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest
from anysky.spec.containers import container_image, machine_image
from anysky.spec.resources import ResourceSpec

RECORD_KEY = "anysky-record"
_EVERY_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_HARMLESS_SCOPE = "https://www.googleapis.com/auth/logging.write"
_ADC = ".config/gcloud/application_default_credentials.json"
_WORKER_MARGIN_SECONDS = 600

Way = Literal["machines", "flex-start", "tpu", "queued tpu"]


class Record(msgspec.Struct, kw_only=True):
    """It is in the machines' metadata too, so that a group can be adopted."""

    cluster_name: str
    owner: str
    way: Way
    zone: str
    network: str
    has_firewall: bool = True  # of its own
    host_key: str = ""
    container: str | None = None
    internal: bool = False
    compact: bool = False  # it has a placement policy of its own
    cloned_from: str | None = None
    ends_itself: bool = False  # through the API, with its service account


class Placed(msgspec.Struct, kw_only=True):
    record: Record
    files: dict[str, str] = {}
    run_seconds: int | None = None
    queue_seconds: int | None = None
    request: dict[str, Any] = {}  # InstanceProperties, or a TPU's Node


def placed(group: GroupSpec) -> Placed:
    if not group.placement:
        raise BadRequest("anysky did not make these machines, and leaves them alone")
    return msgspec.convert(group.placement, Placed)


def way_of(settings: Settings, offer: Offer, resources: ResourceSpec, count: int) -> Way:
    is_flex = is_flex_start(settings, offer)
    if hardware.tpu_type(offer) is None:
        return "flex-start" if is_flex else "machines"
    # Only a queued resource makes several slices all at once or not at all.
    is_queued = is_flex or count > 1 or resources.accelerator_args.get("gcp_queued_resource")
    return "queued tpu" if is_queued else "tpu"


def is_flex_start(settings: Settings, offer: Offer) -> bool:
    """Reserved machines are there already, and spot ones do not queue."""
    return settings.asks_for_flex and bool(offer.accelerators and offer.hourly_cost) and not offer.use_spot


def can_stop(way: Way, offer: Offer) -> bool:
    kind = hardware.tpu_type(offer)
    return way == "machines" or (way == "tpu" and not offer.use_spot and hardware.tpu_hosts(kind or "") == 1)


class Placer:
    def __init__(self, project: Project, settings: Settings, group: GroupSpec, grace_seconds: float) -> None:
        self._project = project
        self._settings = settings
        self._group = group
        self._grace_seconds = grace_seconds
        self._identity = settings.identity(group.cluster_name)
        self._way = way_of(settings, group.offer, group.resources, group.count)
        self._image = machine_image(group.resources, group.offer.region)

    async def place(self) -> Placed:
        group, settings, offer = self._group, self._settings, self._group.offer
        region = offer.region or ""
        if not settings.allows(region):
            raise BadRequest(f"`gcp.ssh_proxy_command` has no entry for {region}", scope="region")
        if self._identity == "LOCAL_CREDENTIALS" and not self._project.credentials:
            hint = "Name a service account in `gcp.remote_identity`."
            raise BadRequest("there is no file of credentials to copy to the nodes", hint, scope="account")
        self._check_volumes()
        subnet = await network.choose_subnet(self._project, settings, region)
        record = Record(
            cluster_name=group.cluster_name,
            owner=group.owner,
            way=self._way,
            zone=offer.zone or await self._project.first_zone(region),
            network=names.path_of(subnet["network"]),
            has_firewall=not settings.is_vpc_shared,
            container=container_image(group.resources, region),
            internal=settings.internal,
        )
        kind = hardware.tpu_type(offer)
        request = self._tpu(kind, record, subnet) if kind else await self._machine(record, subnet)
        waits_freely = (
            group.resources.accelerator_args.get("gcp_queued_resource") and not settings.queue_seconds
        )
        return Placed(
            record=record,
            files={_ADC: self._project.credentials} if self._identity == "LOCAL_CREDENTIALS" else {},
            run_seconds=settings.run_seconds if is_flex_start(settings, offer) else None,
            queue_seconds=None if kind and waits_freely else settings.flex_wait_seconds,
            request=request,
        )

    async def _machine(self, record: Record, subnet: Item) -> Item:
        project, settings, group, offer = self._project, self._settings, self._group, self._group.offer
        is_best, is_flex = group.resources.network_tier == "best", self._way == "flex-start"
        record.cloned_from = images.source_in(self._image)
        image, cards, reservation = await asyncio.gather(
            self._source_image(record.cloned_from),
            network.interfaces(project, settings, offer, subnet, is_best),
            allowances.choose_reservation(project, settings, group),
        )
        reservation = None if is_flex else reservation
        if reservation is None:
            await allowances.check_quota(project, offer, group.count, offer.use_spot or is_flex)
        # A reservation's machines have their place already.
        record.compact = settings.compact and group.count > 1 and reservation is None
        account = account_named(self._identity)
        record.ends_itself = account is not None and not is_flex
        order = {"is_tpu": False, "url": project.compute.url(f"{project.zone(record.zone)}/instances/")}
        request: Item = {
            "machineType": offer.instance_type,
            "guestAccelerators": hardware.attached_cards(offer),
            "disks": [self._boot_disk(image)],
            "networkInterfaces": cards,
            "scheduling": self._scheduling(record, reservation),
            "labels": self._labels(),
            "tags": {"items": [names.stem(group.name)]},
            "metadata": {"items": [{"key": k, "value": v} for k, v in self._metadata(record, order).items()]},
        }
        if account is not None:
            request["serviceAccounts"] = [{"email": email_of(account, project.id), "scopes": [_EVERY_SCOPE]}]
        if is_flex:
            request["reservationAffinity"] = {"consumeReservationType": "NO_RESERVATION"}
        elif reservation is not None:
            request["reservationAffinity"] = allowances.affinity(project, reservation)
        if record.compact:
            request["resourcePolicies"] = [names.stem(group.name)]
        if is_best and hardware.has_tier_1(offer):
            request["networkPerformanceConfig"] = {"totalEgressBandwidthTier": "TIER_1"}
        return request

    async def _source_image(self, cloned_from: str | None) -> str:
        project, group = self._project, self._group
        found = await (
            project.compute.get(cloned_from)
            if cloned_from
            else images.find(project, self._image, group.offer)
        )
        images.check_fit(found, group.offer, group.resources.disk_size)
        return images.own_path(project, group.name) if cloned_from else names.path_of(found["selfLink"])

    def _boot_disk(self, image: str) -> Item:
        size, tier = self._group.resources.disk_size, self._group.resources.disk_tier
        kind = disks.type_for(self._group.offer.instance_type, tier)
        sized = {"diskType": kind, "diskSizeGb": str(size), **disks.speed(kind, size, tier)}
        details = {"sourceImage": image, "labels": self._labels(), **sized}
        return {"boot": True, "autoDelete": True, "type": "PERSISTENT", "initializeParams": details}

    def _scheduling(self, record: Record, reservation: Item | None) -> Item:
        offer = self._group.offer
        # A machine that GCP ends is deleted, since a stopped one's disk would bill with nobody told.
        ending = {"instanceTerminationAction": "DELETE", "onHostMaintenance": "TERMINATE"}
        if offer.use_spot:
            notice = {"preemptionNoticeDuration": {"seconds": str(guest.NOTICE_SECONDS)}}
            return {"provisioningModel": "SPOT", "automaticRestart": False, **ending, **notice}
        if self._way == "flex-start":
            limit = {"maxRunDuration": {"seconds": str(self._settings.run_seconds)}}
            return {"provisioningModel": "FLEX_START", **ending, **limit}
        if reservation is not None and reservation.get("deploymentType") == "DENSE":
            return {"provisioningModel": "RESERVATION_BOUND", **ending, "instanceTerminationAction": "STOP"}
        migrates = hardware.can_migrate(offer) and not record.compact
        return {} if migrates else {"onHostMaintenance": "TERMINATE"}

    def _tpu(self, kind: str, record: Record, subnet: Item) -> Item:
        project, group = self._project, self._group
        if self._image:
            hint = "`accelerator_args.runtime_version` chooses its system, and `docker:` images run on that."
            raise BadRequest(f"a TPU cannot boot the image {self._image}", hint)
        account = account_named(self._identity)
        record.ends_itself = self._identity != "NO_UPLOAD"
        place = project.tpu.url(project.location(record.zone))
        url = f"{place}/nodes/{names.machine(group.name, 0)}"
        whole = (
            f"{place}/queuedResources/{names.stem(group.name)}?force=true"
            if self._way == "queued tpu"
            else url
        )
        has_workers = group.count * hardware.tpu_hosts(kind) > 1
        order = {
            "is_tpu": True,
            "url": url,
            "delete_url": None if can_stop(self._way, group.offer) else whole,
            "worker_seconds": self._grace_seconds + _WORKER_MARGIN_SECONDS if has_workers else 0,
        }
        return {
            "acceleratorType": kind,
            "runtimeVersion": group.resources.accelerator_args.get("runtime_version")
            or hardware.tpu_runtime(kind),
            "networkConfig": {
                "network": record.network,
                "subnetwork": names.path_of(subnet["selfLink"]),
                "enableExternalIps": self._settings.public,
            },
            # A TPU always has a service account: with no `email`, the project's default one.
            "serviceAccount": {
                **({"email": email_of(account, project.id)} if account not in (None, "default") else {}),
                "scope": [_EVERY_SCOPE if record.ends_itself else _HARMLESS_SCOPE],
            },
            "labels": self._labels(),
            "tags": [names.stem(group.name)],
            "metadata": self._metadata(record, order),
        }

    def _metadata(self, record: Record, order: Item) -> dict[str, str]:
        order = {**order, "metadata": guest.metadata_url(self._project.variables)}
        script, record.host_key = guest.startup_script(self._group, order if record.ends_itself else None)
        return {
            "startup-script": script,
            RECORD_KEY: msgspec.json.encode(record).decode(),
            power_button.EFFECT_KEY: "stop",
        }

    def _labels(self) -> dict[str, str]:
        group = self._group
        ours = {
            "anysky-cluster": names.as_label(group.cluster_name),
            "anysky-owner": names.as_label(group.owner),
        }
        theirs = names.checked_labels(self._settings.labels | group.resources.labels)
        return {**theirs, **ours, names.GROUP_LABEL: group.name}

    def _check_volumes(self) -> None:
        offer = self._group.offer
        for kind in (each.source.details.get("type", "") for each in self._group.fittings.volumes):
            if hardware.tpu_type(offer):
                raise BadRequest("anysky attaches no volumes to TPUs", "Mount a bucket instead.")
            if not disks.takes(offer.instance_type or "", kind):
                hint = "Choose another machine, or a volume with another `config.disk_type`."
                raise BadRequest(f"{offer.instance_type} cannot attach a volume of type {kind}", hint)
