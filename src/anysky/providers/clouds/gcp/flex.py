"""Flex-start: machines that wait in GCP's queue, start together, and run for a fixed time.

They are ordered by a resize request, which needs a managed instance group, which needs a template.
"""

import contextlib
import time
from dataclasses import replace

from anysky.providers.clouds.gcp import failures
from anysky.providers.clouds.gcp.api import Project
from anysky.providers.clouds.gcp.failures import Item
from anysky.providers.clouds.gcp.instances import Instances, seconds
from anysky.providers.clouds.gcp.lots import Lot
from anysky.providers.contract import GroupSpec, Node
from anysky.providers.errors import BadRequest, NoCapacity, NotReady, ProviderError

_WAITING = ("CREATING", "ACCEPTED")


class FlexStart(Instances):
    def __init__(self, project: Project, group: GroupSpec) -> None:
        super().__init__(project, group)
        self._templates = f"{project.path}/global/instanceTemplates"
        self._managers = f"{self.zone}/instanceGroupManagers"
        self._requests = f"{self._managers}/{self.stem}/resizeRequests"

    async def create(self) -> list[Node]:
        await self.prepare()
        doing = "setting up the flex-start request"
        await self.project.ensure(
            self._templates, {"name": self.stem, "properties": self.placed.request}, doing
        )
        manager = {
            "name": self.stem,
            "baseInstanceName": self.stem,
            "instanceTemplate": f"{self._templates}/{self.stem}",
            "targetSize": 0,
            # Or else the group would bring back a machine that has powered itself off.
            "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
        }
        await self.project.ensure(self._managers, manager, doing)
        request = {
            "name": self.stem,
            "instances": [{"name": name} for name in self.first_names],
            "requestedRunDuration": {"seconds": str(self.placed.run_seconds)},
        }
        await self.project.ensure(self._requests, request, doing, rents=True)
        return self._queued(self.first_names, None)

    async def create_replacement(self, rank: int, token: str) -> Node:
        return await Lot.create_replacement(self, rank, token)

    async def delete(self) -> bool:
        request = await self._request()
        if request and request.get("state") in _WAITING:
            # It may be granted at this very moment.
            with contextlib.suppress(BadRequest, NotReady):
                await self.compute.call("POST", f"{self._requests}/{self.stem}/cancel")
            return False
        return (
            await self.compute.remove(f"{self._managers}/{self.stem}")
            and await self.compute.remove(f"{self._templates}/{self.stem}")
            and await super().delete()
        )

    async def has_no_open_order(self) -> bool:
        return True  # it went with the managed group

    async def account_for(self, absent: list[str]) -> list[Node]:
        request = await self._request()
        if request is None or request.get("state") == "SUCCEEDED":
            is_known = request is not None or self.group.known_ids
            return [await self.confirmed(name) for name in absent] if is_known else []
        status, limit = request.get("status", {}), self.placed.queue_seconds
        failure = failures.of_order(status)
        if request.get("state") == "CANCELLED":
            failure = ProviderError("the flex-start request was cancelled")
        if failure or request.get("state") == "FAILED":
            failure = failure or ProviderError("the flex-start request failed")
            return [
                replace(self.unlisted(n, "gone"), failure=failure, reason=failure.message) for n in absent
            ]
        obstacle = failures.of_operation(status.get("lastAttempt", {}))
        if limit and time.time() - seconds(request["creationTimestamp"]) > limit:
            hint = "`gcp.managed_instance_group.provision_timeout` sets how long to wait."
            failure = NoCapacity(f"the flex-start request was not granted in {limit} s", hint)
        return [replace(node, failure=failure) for node in self._queued(absent, obstacle)]

    def _queued(self, wanted: list[str], obstacle: ProviderError | None) -> list[Node]:
        reason = "waiting in GCP's flex-start queue" + (f": {obstacle.message}" if obstacle else "")
        return [replace(self.unlisted(name, "pending"), is_queued=True, reason=reason) for name in wanted]

    async def _request(self) -> Item | None:
        return await self.compute.find(f"{self._requests}/{self.stem}")
