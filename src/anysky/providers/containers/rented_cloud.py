"""What clouds share that rent containers, one to a cluster, in place of machines."""

import asyncio
import contextlib
import dataclasses

from msgspec.structs import replace

from anysky.agent.containers.engine import Login
from anysky.agent.protocol.messages import Ending
from anysky.api.plans import Offer
from anysky.nodes.containers import CONTAINER_FOLDER
from anysky.nodes.transport import Site, Unreachable
from anysky.providers.containers import ecr, registry_logins
from anysky.providers.containers.rented_entry import DELETES, Knocking, OwnKey, new_entry
from anysky.providers.contract import GroupSpec, Node, NodeState, Placement
from anysky.providers.errors import BadRequest, NoCapacity, ProviderError, UnknownOutcome
from anysky.providers.fuse import FuseTrouble
from anysky.providers.rest.simple import SimpleCloud
from anysky.spec.containers import DEFAULT_GPU_IMAGE, container_image, image_or_default, machine_image
from anysky.spec.ports import port_ranges
from anysky.spec.resources import Autostop, ResourceSpec

# A host with an older driver cannot start the default image.
DEFAULT_CUDA = ".".join(DEFAULT_GPU_IMAGE.partition(":")[2].split(".")[:2])
_MOST_PORTS = 64
_COMMAND_SECONDS = 30


class ContainerCloud(SimpleCloud):
    """`create_instance` finds `image`, `login`, `ports`, `command` and `variables` in `group.placement`.

    It must make `/bin/sh -c COMMAND` the container's main process, whatever the image's entrypoint.
    """

    ssh_user = "root"
    runs_boot_script = False
    boot_seconds = 1800  # a large image, on a host that does not have it yet

    def own_key(self) -> OwnKey | None:
        return None

    async def place(self, group: GroupSpec) -> Placement:
        spans = port_ranges(group.resources.ports)
        if (
            len(ports := sorted({22, *(p for low, high in spans for p in range(low, high + 1))}))
            > _MOST_PORTS
        ):
            message = f"a container there can have {_MOST_PORTS - 1} ports, not {len(ports) - 1}"
            raise BadRequest(message, "Name fewer in `resources.ports`.", scope="account")
        entry = new_entry(
            login_key=group.keys.ssh_public,
            own_key=self.own_key(),
            gives_up=group.autostop is not None or group.offer.use_spot,
            keeps_disk=self._keeps_disk(group),
        )
        login = registry_logins.login_of(group) or await ecr.login_for(group, self.account, self.context)
        own = {"image": _image(group), "login": login, "ports": ports, **dataclasses.asdict(entry)}
        return own | await super().place(dataclasses.replace(group, placement=own))

    async def nodes(self, group: GroupSpec) -> list[Node]:
        nodes = [_without_ssh_port(node) for node in await super().nodes(group)]
        if self._keeps_disk(group) or not any(node.state == "stopped" for node in nodes):
            return nodes
        # It is of no more use, yet may bill for its disk, and one that was outbid starts again by itself.
        await self.delete(group)
        is_gone = all(node.state == "gone" for node in await super().nodes(group))
        state: NodeState = "gone" if is_gone else "stopping"
        return [dataclasses.replace(node, state=state, failure=_never_started(node)) for node in nodes]

    async def open_ports(self, group: GroupSpec) -> None:
        spans = port_ranges(group.resources.ports)
        if any(port not in group.placement["ports"] for low, high in spans for port in range(low, high + 1)):
            hint = "Launch a new cluster with these ports, or forward them with `ssh -L`."
            raise BadRequest(f"{self.cloud.title} maps ports only when it makes a container", hint)

    async def site(self, group: GroupSpec, node: Node) -> Site:
        transport = Knocking((await super().site(group, node)).transport, node.id)
        return Site(transport=transport, folder=CONTAINER_FOLDER, is_shared=False, is_held=True)

    def ending(self, group: GroupSpec) -> Ending:
        if self.own_key() is None:
            return super().ending(group)
        may_delete = group.power_off_may_delete or not self._keeps_disk(group)
        return {"kind": "exit", "grace_seconds": self.grace_seconds if may_delete else 0}

    def why_server_is_needed(self, autostop: Autostop | None) -> str | None:
        return super().why_server_is_needed(autostop) if self.own_key() is None else None

    def chooses_power_off(self, group: GroupSpec) -> bool:
        return self.own_key() is not None and self._keeps_disk(group)

    async def set_power_off(self, group: GroupSpec, deletes: bool) -> None:
        running = [node for node in await self.nodes(group) if node.state not in ("stopped", "gone")]
        for node in running:  # a start sets it back by itself
            command = ["touch", DELETES] if deletes else ["rm", "-f", DELETES]
            try:
                async with asyncio.timeout(_COMMAND_SECONDS):
                    with contextlib.closing(
                        await (await self.site(group, node)).transport.start(command)
                    ) as run:
                        code, errors = await run.outcome()
            except (Unreachable, TimeoutError) as error:
                code, errors = None, str(error)
            if code != 0:
                raise UnknownOutcome(errors or "the node did not answer")

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return f"docker:{_own_image(resources, offer) or _default_image(resources, offer)}"

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        has_own_key = self.own_key() is not None
        notes = super().launch_notes(offer, resources, None if has_own_key else autostop)
        if has_own_key and autostop and autostop.idle_seconds >= 0 and autostop.down:
            waits = f"waits {self.grace_seconds / 60:g} min to hand over their logs, and then deletes itself"
            stops = "only stops, to keep their logs, and its disk bills until `anysky down`"
            then = stops if self.capabilities.can_stop(offer.use_spot) else waits
            notes.append(f"If the server is off when the jobs end, the node {then}.")
        if self.account.config.get("docker.run_options"):
            notes.append(
                f"`docker.run_options` has no effect on {self.name}, which runs the container itself."
            )
        return notes

    async def fuse_trouble(self, offer: Offer) -> FuseTrouble | None:
        return FuseTrouble(f"{self.cloud.title} gives its containers no /dev/fuse", is_certain=True)

    def secrets_of(self, group: GroupSpec) -> list[str]:
        """What an error must not repeat of a call that makes the container or stores its login."""
        login: Login | None = group.placement["login"]
        return [*group.placement["variables"].values(), *([login["password"]] if login else [])]

    def _keeps_disk(self, group: GroupSpec) -> bool:
        return self.capabilities.can_stop(group.offer.use_spot)


def _never_started(node: Node) -> ProviderError:
    """It counts only for a node that has not been up."""
    if node.is_preempted:
        return NoCapacity(node.reason or "it was taken back")
    return ProviderError(
        "its container ended before anysky could log in",
        "The image must exist, run as root or have sudo, and have sshd and bash or be able to install them.",
    )


def _without_ssh_port(node: Node) -> Node:
    endpoints = {port: where for port, where in (node.endpoints or {}).items() if port != 22}
    return dataclasses.replace(node, endpoints=endpoints)


def _own_image(resources: ResourceSpec, offer: Offer) -> str | None:
    """As in SkyPilot, an `image_id` needs no `docker:` here."""
    named = machine_image(resources, offer.region)
    return named if named and not named.startswith("skypilot:") else container_image(resources, offer.region)


def _default_image(resources: ResourceSpec, offer: Offer) -> str:
    if offer.accelerators and machine_image(resources, offer.region) is None:
        return DEFAULT_GPU_IMAGE  # the task may have named only an instance type
    return image_or_default(resources, offer.region)


def _image(group: GroupSpec) -> str:
    if (own := _own_image(group.resources, group.offer)) is None:
        return _default_image(group.resources, group.offer)
    resources = replace(group.resources, image_id={"*": f"docker:{own}"})
    return registry_logins.named_image(dataclasses.replace(group, resources=resources)) or own
