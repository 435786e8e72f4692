"""The vSphere driver. A region is a vCenter, a zone is a cluster, and each machine is a template's clone."""

import asyncio
import base64
import contextlib
import dataclasses
import functools
import json
import uuid

from msgspec import structs

from anysky.api.plans import Offer
from anysky.planner.markets import Market, PricedMarket
from anysky.providers.clouds.vsphere import hosts, vcenter
from anysky.providers.clouds.vsphere.vcenter import (
    Data,
    Login,
    Session,
    ToolsUnavailable,
    VCenter,
    reference,
    typed,
)
from anysky.providers.contract import GroupSpec, Node, NodeState, Offers, Placement
from anysky.providers.errors import BadRequest, CredentialsError, NotReady, ProviderError
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import NotFound
from anysky.providers.rest.instances import Instance, instance_name, own_image
from anysky.providers.rest.signing import Signer
from anysky.providers.rest.simple import SimpleCloud
from anysky.spec.clouds.vsphere import CLOUD
from anysky.spec.resources import ResourceSpec

_TASKS = "vsphere-tasks"  # in the notebook: by a machine's name, the task that last started it
_STATES: dict[str, NodeState] = {"poweredOn": "running", "poweredOff": "stopped", "suspended": "stopped"}
_SHOWN = [
    "name",
    "runtime.powerState",
    "runtime.connectionState",
    "guest.ipAddress",
    "config.template",
    "config.hardware.numCPU",
    "config.hardware.memoryMB",
]
_TEMPLATE = ["parent", "config.hardware.device"]
_VAPP = "config.vAppConfig"
_MMIO_GB_A_CARD = 256


class Vsphere(SimpleCloud):
    """A machine's id is its name, since vCenter gives it none until the clone is done."""

    cloud = CLOUD
    lists_by_region = True
    boot_seconds = 1800

    def secret(self) -> str:
        return repr([dataclasses.astuple(login) for login in self._logins.values()])

    async def account_id(self) -> str:
        """The same for any list of vCenters, so that one may be added, or be down. See `_vcenter_of`."""
        outcomes = await asyncio.gather(*map(self._greet, self._logins))
        if all(outcomes) and outcomes[0]:
            raise outcomes[0]
        return "vcenters"

    async def check(self) -> None:
        await super().check()
        for region in self._logins:
            await self._template(region, self._default_template)

    async def regions(self) -> list[str]:
        return list(self._logins)

    async def offers(self, listed: Market | None) -> Offers:
        """Of sizes that cost the same the planner takes the first, and here all are free."""
        offers = await super().offers(listed)
        assert isinstance(offers.market, PricedMarket)
        smallest_first = sorted(
            offers.market.machines, key=lambda each: (each.cpus or 0, each.memory_gb or 0)
        )
        return dataclasses.replace(offers, market=structs.replace(offers.market, machines=smallest_first))

    async def live_offers(self) -> list[LiveOffer]:
        async def offers_in(region: str) -> list[LiveOffer] | ProviderError:
            try:
                return hosts.offers_of(
                    region, await hosts.usable_hosts(await self._vcenter(region), self._logins[region])
                )
            except ProviderError as error:
                return error

        found = await asyncio.gather(*map(offers_in, self._logins))
        if isinstance(first := found[0], ProviderError) and all(
            isinstance(each, ProviderError) for each in found
        ):
            raise first
        return [offer for each in found if isinstance(each, list) for offer in each]

    async def choose(self, group: GroupSpec) -> Placement:
        region, size = group.offer.region or "", hosts.Size.named(group.offer.instance_type)
        template = await self._template(region, own_image(group) or self._default_template)
        center, login = await self._vcenter(region), self._logins[region]
        found = await center.collect([template["self"]], [], {"VirtualMachine": [*_TEMPLATE, _VAPP]})
        if (details := next((each for each in found if each.keys() >= {*_TEMPLATE}), None)) is None:
            raise BadRequest(f"{login.user} cannot read the template {template['name']}", scope="region")
        fitting = [
            host
            for host in await hosts.usable_hosts(center, login)
            if group.offer.zone in (None, host.cluster)
        ]
        datastore = self.account.config.get("vsphere.datastore")
        return {
            "login": login.user,
            "template": template["self"],
            "folder": details["parent"],
            "has_vapp": _VAPP in details,
            "growth": _grown_disk(details["config.hardware.device"], group.resources.disk_size),
            "seats": {
                instance_name(group, rank): hosts.seat(fitting, size, datastore)
                for rank in range(group.count)
            },
        }

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        placed, center = group.placement, await self._vcenter_of(group)
        location, config = placed["seats"][name]["location"], _configuration(group, name)
        spec = typed(
            "VirtualMachineCloneSpec", location=location, config=config, powerOn=True, template=False
        )
        task = await center.begin(
            placed["template"], "CloneVM_Task", folder=placed["folder"], name=name, spec=spec
        )
        await self.context.notebook.put(_TASKS, name, task)
        return name

    async def list_instances(self, region: str | None) -> list[Instance]:
        return [_instance(each, region) for each in await self._machines(region or "")]

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        """It may have been renamed. The task is read first, so that a clone which ends in between is seen."""
        task, center = await self._last_task(group, id), await self._vcenter_of(group)
        if machine := await center.find_machine(_uuid(id)):
            for found in await center.collect([machine], [], {"VirtualMachine": _SHOWN}):
                return _instance({**found, "name": id}, group.offer.region)
        if listed := await super().get_instance(group, id):
            return listed
        if task.get("state") in ("queued", "running"):
            return Instance(id=id, name=id, state="pending", reason="its template is being cloned")
        failure = _failure(task)
        return (
            Instance(id=id, name=id, state="gone", failure=failure, reason=failure.message)
            if failure
            else None
        )

    async def nodes(self, group: GroupSpec) -> list[Node]:
        return [await self._explained(group, node) for node in await super().nodes(group)]

    async def delete(self, group: GroupSpec) -> bool:
        if is_gone := await super().delete(group):
            for rank in range(group.count):
                await self.context.notebook.put(_TASKS, instance_name(group, rank), None)
        return is_gone

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        center = await self._vcenter_of(group)
        if instance.raw is None:
            raise NotReady("its template is still being cloned")
        is_on = instance.raw.get("runtime.powerState") == "poweredOn"
        await center.begin(instance.raw["self"], "PowerOffVM_Task" if is_on else "Destroy_Task")

    async def stop_instance(self, group: GroupSpec, instance: Instance) -> None:
        center = await self._vcenter_of(group)
        if instance.raw is None:
            raise NotReady("its template is still being cloned")
        try:
            await center.call(instance.raw["self"], "ShutdownGuest")
        except ToolsUnavailable:
            await center.begin(instance.raw["self"], "PowerOffVM_Task")

    async def start_instance(self, group: GroupSpec, instance: Instance) -> None:
        if (await self._last_task(group, instance.id)).get("state") not in ("queued", "running"):
            task = await (await self._vcenter_of(group)).begin(instance.raw["self"], "PowerOnVM_Task")
            await self.context.notebook.put(_TASKS, instance.id, task)

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return self._default_template

    async def _explained(self, group: GroupSpec, node: Node) -> Node:
        """A machine is off while it is cloned, and stays off if its host has no room."""
        task = await self._last_task(group, node.id) if node.state == "stopped" else {}
        if task.get("state") in ("queued", "running"):
            return dataclasses.replace(node, state="pending")
        failure = _failure(task)
        return dataclasses.replace(node, failure=failure, reason=failure.message) if failure else node

    async def _last_task(self, group: GroupSpec, name: str) -> Data:
        center = await self._vcenter_of(group)
        if id := await self.context.notebook.get(_TASKS, name):
            with contextlib.suppress(NotFound):  # vCenter forgets it some minutes after its end
                return await center.read(reference("Task", id), "info")
        return {}

    async def _machines(self, region: str) -> list[Data]:
        found = await (await self._vcenter(region)).inventory({"VirtualMachine": _SHOWN})
        return [each for each in found if each["self"]["type"] == "VirtualMachine"]

    async def _template(self, region: str, name: str) -> Data:
        found = [
            each
            for each in await self._machines(region)
            if each.get("name") == name and each.get("config.template")
        ]
        if len(found) != 1:
            hint = "Make one from Ubuntu's cloud image, or name another in `vsphere.template` or `image_id`."
            raise BadRequest(
                f"{region} has {len(found) or 'no'} templates named {name}", hint, scope="region"
            )
        return found[0]

    async def _greet(self, region: str) -> ProviderError | None:
        try:
            center = await self._vcenter(region)
            await center.collect([center.content.root_folder], [], {"Folder": ["name"]})
        except ProviderError as error:
            return error
        return None

    async def _vcenter_of(self, group: GroupSpec) -> VCenter:
        """To a user who may not see a machine, it looks deleted."""
        region = group.offer.region or ""
        center = await self._vcenter(region)
        if (maker := group.placement.get("login")) and maker.lower() != self._logins[region].user.lower():
            raise CredentialsError(
                f"it was made by {maker}", f"Put that user back for {region} in {CLOUD.key_files[0]}."
            )
        return center

    async def _vcenter(self, region: str) -> VCenter:
        if (login := self._logins.get(region)) is None:
            raise CredentialsError(f"{CLOUD.key_files[0]} has no vCenter {region}", scope="region")
        url, tls = f"https://{region}{vcenter.RELEASE}", self.kept(("tls", region), login.tls)
        open_api = functools.partial(self.open_api, url, per_second=10, refusal=vcenter.refusal, tls=tls)
        anonymous = open_api(Signer())
        content = await self.remembered(("content", region), 3600, lambda: vcenter.content_of(anonymous))
        log_in = functools.partial(vcenter.log_in, anonymous, content, login)
        pause = vcenter.LOGIN_PAUSE_SECONDS / self.haste
        session = self.kept(("session", region), lambda: Session(log_in, pause))
        return VCenter(open_api(session), session, content)

    @property
    def _default_template(self) -> str:
        return str(self.account.config.get("vsphere.template", "anysky"))

    @functools.cached_property
    def _logins(self) -> dict[str, Login]:
        return vcenter.read_logins(self.key_files)


def _uuid(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def _failure(task: Data) -> ProviderError | None:
    if task.get("state") != "error":
        return None
    told = task.get("error") or {}
    error = vcenter.error_of(told.get("fault") or told, told.get("localizedMessage"))
    is_final = error.kind in ("no capacity", "credentials")
    return error if is_final else BadRequest(error.message, scope="offer")


def _grown_disk(devices: list[Data], size_gb: int) -> list[Data]:
    disk = next((each for each in devices if each["_typeName"] == "VirtualDisk"), None)
    if disk is None or disk["capacityInKB"] >= size_gb * 1024**2:
        return []
    grown = {**disk, "capacityInKB": size_gb * 1024**2, "capacityInBytes": size_gb * 1024**3}
    return [typed("VirtualDeviceConfigSpec", operation="edit", device=grown)]


def _configuration(group: GroupSpec, name: str) -> Data:
    size, devices = hosts.Size.named(group.offer.instance_type), group.placement["seats"][name]["devices"]
    # `redact` has cloud-init clear the script, which holds the host key, once it has read it.
    metadata = json.dumps({"instance-id": name, "local-hostname": name, "redact": ["userdata"]})
    settings = {}
    for part, text in (("metadata", metadata), ("userdata", group.placement["boot_script"])):
        settings[f"guestinfo.{part}"] = base64.b64encode(text.encode()).decode()
        settings[f"guestinfo.{part}.encoding"] = "base64"
    if devices:
        settings["pciPassthru.use64bitMMIO"] = "TRUE"
        settings["pciPassthru.64bitMMIOSizeGB"] = str(_MMIO_GB_A_CARD << (len(devices) - 1).bit_length())
    cards = [hosts.passed_through(device, index) for index, device in enumerate(devices)]
    return typed(
        "VirtualMachineConfigSpec",
        instanceUuid=_uuid(name),
        numCPUs=size.cpus,
        numCoresPerSocket=1,
        memoryMB=size.memory_gb * 1024,
        memoryReservationLockedToMax=bool(devices),
        # With vApp options, as an OVA has, cloud-init reads those and never sees the script.
        **({"vAppConfigRemoved": True} if group.placement["has_vapp"] else {}),
        deviceChange=group.placement["growth"] + cards,
        extraConfig=[
            typed("OptionValue", key=key, value=typed("string", _value=text))
            for key, text in settings.items()
        ],
    )


def _instance(found: Data, region: str | None) -> Instance:
    power, connection = found.get("runtime.powerState", ""), found.get("runtime.connectionState")
    state = _STATES.get(power, "unknown") if connection == "connected" else "unknown"
    if state == "stopped" and "config.template" not in found:  # it has no configuration until it is cloned
        state = "pending"
    address = found.get("guest.ipAddress") if state == "running" else None
    size = hosts.Size(
        found.get("config.hardware.numCPU", 0), found.get("config.hardware.memoryMB", 0) // 1024
    )
    return Instance(
        id=found.get("name", ""),
        name=found.get("name", ""),
        state=state,
        address=None if (address or "").startswith(("fe80:", "169.254.")) else address,
        reason=f"vCenter says that it is {connection} and {power}" if state == "unknown" else None,
        region=region,
        instance_type=size.name,
        raw=found,
    )
