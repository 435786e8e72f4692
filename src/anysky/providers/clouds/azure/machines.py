"""A group's virtual machines, from their creation to the removal of all that was made for them."""

import contextlib
import copy
import hashlib
import shlex
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace

from anysky.providers.clouds.azure.arm import Arm, Item, Resource, together
from anysky.providers.clouds.azure.failures import AlreadyThere
from anysky.providers.clouds.azure.network import Network
from anysky.providers.clouds.azure.node_release import POWER_OFF_TAG, STOPPED_BY_TAG
from anysky.providers.clouds.azure.placement import USER, placed
from anysky.providers.clouds.azure.states import GRID_EXTENSION, RANK_TAG, TOKEN_TAG, Machine, as_node
from anysky.providers.contract import GroupSpec, Node
from anysky.providers.errors import (
    BadRequest,
    CredentialsError,
    NotReached,
    NotReady,
    ProviderError,
    UnknownOutcome,
)
from anysky.providers.rest.api import NotFound
from anysky.providers.rest.instances import instance_name, shared_name

Listing = Callable[[str], Awaitable[list[Machine]]]  # of a resource group

VIRTUAL_MACHINE_CONTRIBUTOR = "9980e02c-c2be-4d73-94e8-173b1dc7cf3c"
_START_SECONDS = 30
_COMMAND_SECONDS = 120


class Machines:
    def __init__(self, arm: Arm, group: GroupSpec, listing: Listing, deleted: set[str]) -> None:
        """`deleted` names those whose deletion Azure has accepted: their absence proves them gone."""
        self._arm, self._group, self._listing, self._deleted = arm, group, listing, deleted
        self.placed = placed(group)
        self.network = Network(arm, self.placed, shared_name(group))
        self._root = f"{self.placed.home}/providers/Microsoft.Compute"
        self._proximity = f"{self._root}/proximityPlacementGroups/{shared_name(group)}"
        self._fabric = f"{self._root}/availabilitySets/{shared_name(group)}"
        self._firsts = [instance_name(group, rank) for rank in range(group.count)]

    async def create(self) -> list[Node]:
        return await self._make({name: {RANK_TAG: str(rank)} for rank, name in enumerate(self._firsts)})

    async def create_replacement(self, rank: int, token: str) -> Node:
        name = f"{instance_name(self._group, rank)}r{hashlib.sha256(token.encode()).hexdigest()[:6]}"
        return (await self._make({name: {RANK_TAG: str(rank), TOKEN_TAG: token}}))[0]

    async def nodes(self) -> list[Node]:
        found = await self._survey()
        for machine in found:
            if machine.is_halted:
                # Nobody would come back to a cluster that looks stopped, and this one still bills.
                with contextlib.suppress(ProviderError):
                    await self._deallocate(machine)
        nodes = await together(map(self._node, found))
        absent = (self._deleted & {*self._group.known_ids}) - {machine.name for machine in found}
        nodes += [
            Node(id=name, rank=rank, state="gone") for rank, name in enumerate(self._firsts) if name in absent
        ]
        return sorted(nodes, key=lambda node: (node.rank, node.id))

    async def stop(self) -> None:
        async def stop_one(machine: Machine) -> None:
            if machine.tag(STOPPED_BY_TAG) is None:
                with contextlib.suppress(ProviderError):  # the tag only tells this from an eviction
                    await self._tag(machine, STOPPED_BY_TAG, "server")
            await self._deallocate(machine)

        found = await self._survey()
        await together(stop_one(each) for each in found if each.power not in ("deallocating", "deallocated"))

    async def start(self, head_only: bool = False) -> None:
        async def start_one(machine: Machine) -> None:
            if machine.tag(STOPPED_BY_TAG) is not None:
                await self._tag(machine, STOPPED_BY_TAG, None)
            started = await self._arm.send("POST", f"{machine.id}/start")
            # A lack of capacity shows early. A start that is still going on is followed by `nodes`.
            with contextlib.suppress(UnknownOutcome, NotReached):
                await self._arm.await_operation(started, _START_SECONDS)

        chosen = [each for each in await self._survey() if not (head_only and each.rank)]
        if any(each.power in ("stopping", "deallocating") for each in chosen):
            raise NotReady("the machines are still stopping")
        await together(start_one(each) for each in chosen if each.power not in ("starting", "running"))

    async def set_power_off(self, deletes: bool) -> None:
        found, wanted = await self._survey(), "deletes" if deletes else None
        if len(found) < len(self._group.known_ids):
            raise UnknownOutcome("Azure does not list all of the machines")
        await together(
            self._tag(each, POWER_OFF_TAG, wanted) for each in found if each.tag(POWER_OFF_TAG) != wanted
        )

    async def install_key(self, name: str) -> None:
        """Through the guest agent, on a machine that is adopted."""
        keys, line = (
            f"/home/{USER}/.ssh/authorized_keys",
            shlex.quote(f"{self._group.keys.ssh_public} anysky"),
        )
        script = [f"sed -i '/ anysky$/d' {keys}", f"printf '\\n%s\\n' {line} >>{keys}"]
        body = {"commandId": "RunShellScript", "script": script}
        started = await self._arm.send("POST", f"{self._path(name)}/runCommand", body)
        await self._arm.await_operation(started, _COMMAND_SECONDS)

    async def delete_one(self, name: str) -> None:
        """Its disk, interface and address go with it."""
        with contextlib.suppress(NotFound, NotReady):
            if (await self._arm.send("DELETE", self._path(name))).status != 204:
                self._deleted.add(name)
            await self._revoke(name)

    async def delete(self) -> bool:
        if found := await self._survey():
            await together(self.delete_one(each.name) for each in found if each.progress != "Deleting")
            return False
        strays = await self.network.connected(f"{shared_name(self._group)}-")
        if not all(
            await together(map(self._clear, sorted({*self._firsts, *self._group.known_ids, *strays})))
        ):
            return False
        sets = [*[self._fabric] * self.placed.shares_fabric, *[self._proximity] * self.placed.is_close]
        return await self.network.remove() and all([await self._arm.remove(path) for path in sets])

    async def _clear(self, name: str) -> bool:
        """What a machine leaves if its creation failed, or it was never made."""
        await self._revoke(name)
        return all(
            await together([self.network.disconnect(name), self._arm.remove(f"{self._root}/disks/{name}")])
        )

    async def _revoke(self, name: str) -> None:
        """The role is for an identity that goes with its machine, so being refused holds nothing up."""
        if self.placed.releases_itself:
            with contextlib.suppress(BadRequest, CredentialsError):
                await self._arm.send("DELETE", self._assignment(name))

    async def _make(self, wanted: dict[str, dict[str, str]]) -> list[Node]:
        """Each step finds what an earlier call made, so a repeat goes on from there."""
        found = dict(zip(wanted, await together(map(self._find, wanted)), strict=True))
        if missing := [name for name, machine in found.items() if machine is None]:
            await self._prepare()
            await together(map(self.network.connect, missing))
            made = await together(self._put(name, wanted[name]) for name in missing)
            found |= dict(zip(missing, made, strict=True))
        machines = [machine for machine in found.values() if machine]
        if not any(machine.progress == "Failed" for machine in machines):
            await together(map(self._equip, machines))
        return await together(map(self._node, machines))

    async def _prepare(self) -> None:
        own: Item = {"location": self.placed.region, "tags": self.placed.tags}
        if self.placed.makes_home:
            await self._arm.ensure(self.placed.home, {"location": self.placed.region})
        await self.network.prepare(self._group.resources.ports)
        if self.placed.is_close:
            await self._arm.ensure(self._proximity, own)
        if self.placed.shares_fabric:
            domains = {"platformFaultDomainCount": 1, "platformUpdateDomainCount": 1}
            properties = {**domains, "proximityPlacementGroup": {"id": self._proximity}}
            await self._arm.ensure(
                self._fabric, {**own, "sku": {"name": "Aligned"}, "properties": properties}
            )

    async def _put(self, name: str, tags: dict[str, str]) -> Machine:
        body: Item = copy.deepcopy(self.placed.machine) | {"location": self.placed.region}
        body["tags"], properties = self.placed.tags | tags, body["properties"]
        properties["osProfile"]["computerName"] = properties["storageProfile"]["osDisk"]["name"] = name
        interface = {"id": self.network.interface(name), "properties": {"deleteOption": "Delete"}}
        properties["networkProfile"] = {"networkInterfaces": [interface]}
        if self.placed.is_close:
            properties["proximityPlacementGroup"] = {"id": self._proximity}
        if self.placed.shares_fabric:
            properties["availabilitySet"] = {"id": self._fabric}
        reply = await self._arm.send("PUT", self._path(name), body, properties["osProfile"]["customData"])
        return self._arm.api.decode(reply, Machine, reads=False)

    async def _equip(self, machine: Machine) -> None:
        if self.placed.releases_itself:
            if machine.principal is None:
                raise NotReady("Azure is still making the machine's identity")
            roles = f"{self._arm.subscription}/providers/Microsoft.Authorization/roleDefinitions"
            properties = {
                "roleDefinitionId": f"{roles}/{VIRTUAL_MACHINE_CONTRIBUTOR}",
                "principalId": machine.principal,
                "principalType": "ServicePrincipal",  # or Azure may not know so new an identity
            }
            with contextlib.suppress(AlreadyThere):
                await self._arm.send("PUT", self._assignment(machine.name), {"properties": properties})
        if self.placed.grid_settings is not None:
            if machine.progress == "Creating":
                raise NotReady("waiting for the machines to boot, to install the GPU's driver", 10)
            path = f"{machine.id}/extensions/{GRID_EXTENSION}"
            kind = {"publisher": "Microsoft.HpcCompute", "type": GRID_EXTENSION, "typeHandlerVersion": "1.11"}
            extension = {**kind, "autoUpgradeMinorVersion": True, "settings": self.placed.grid_settings}
            if await self._arm.find(path, Resource) is None:
                await self._arm.send("PUT", path, {"location": machine.location, "properties": extension})

    async def _survey(self) -> list[Machine]:
        """By name, which a stale listing or a changed tag cannot hide. The listing adds replacements."""
        listed = await self._listing(self.placed.home)
        alike = [each.name for each in listed if each.name.startswith(f"{shared_name(self._group)}-")]
        names = sorted({*(self._group.known_ids or self._firsts), *alike})
        return [machine for machine in await together(map(self._find, names)) if machine]

    async def _node(self, machine: Machine) -> Node:
        node = as_node(machine, needs_grid=self.placed.grid_settings is not None)
        if node.state != "running" or machine.interface is None:
            return node
        address, internal_address = await self.network.addresses(machine.interface)
        return replace(node, address=address, internal_address=internal_address)

    async def _find(self, name: str) -> Machine | None:
        return await self._arm.find(self._path(name), Machine, expand="instanceView")

    async def _tag(self, machine: Machine, name: str, value: str | None) -> None:
        tags = {key: each for key, each in {**(machine.tags or {}), name: value}.items() if each is not None}
        await self._arm.await_operation(
            await self._arm.send("PATCH", machine.id, {"tags": tags}), _START_SECONDS
        )

    async def _deallocate(self, machine: Machine) -> None:
        await self._arm.send("POST", f"{machine.id}/deallocate")

    def _path(self, name: str) -> str:
        return f"{self._root}/virtualMachines/{name}"

    def _assignment(self, name: str) -> str:
        path = self._path(name)
        # An adopted machine's path is as Azure lists it, which may be with its resource group in capitals.
        own = uuid.uuid5(uuid.NAMESPACE_URL, path.lower())
        return f"{path}/providers/Microsoft.Authorization/roleAssignments/{own}"
