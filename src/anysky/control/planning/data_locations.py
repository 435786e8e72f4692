"""Where a task's data is, and how much of it there is, for the planner. Nothing here can fail a plan."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field

from anysky.api.buckets import Location
from anysky.errors import AnyskyError
from anysky.planner.egress import Flow, Place, has_rates
from anysky.providers.contract import Account
from anysky.spec.infra import parse_infra
from anysky.spec.storage import StorageSpec, url_scheme
from anysky.spec.task import TaskSpec
from anysky.state import buckets
from anysky.state.database import Database
from anysky.storage import mounts, opening
from anysky.storage.access import Access
from anysky.storage.bucket import prefix_of
from anysky.storage.stores import store_named
from anysky.storage.urls import below, contains, parse_url, split_name, url_of

_PATIENCE_SECONDS = 5
_MOST_OBJECTS = 10_000
_KEPT_SECONDS = 120  # so that a launch walks the plan that was shown
_GB = 2**30


@dataclass
class TaskData:
    flows: list[Flow] = field(default_factory=list)
    only_here: str | None = None  # the URL of a bucket that only this computer has
    notes: list[str] = field(default_factory=list)


@dataclass
class _Sighting:
    region: str | None
    gigabytes: float = 0
    is_complete: bool = False
    at: float = field(default_factory=time.monotonic)


class DataLocations:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen: dict[object, _Sighting] = {}

    def within(self, database: Database) -> "DataLocations":
        other = DataLocations(database)
        other._seen = self._seen
        return other

    async def of(self, task: TaskSpec, account: Account, is_offline: bool) -> TaskData:
        data, stated = TaskData(), list[Location]()
        async with Access(account.variables, account.config) as access:
            for is_written, sizes in ((False, task.inputs), (True, task.outputs)):
                for where, gigabytes in sizes.items():
                    try:
                        location = parse_url(where) if url_scheme(where) else None
                        place = (
                            await self._place(location, access, is_offline)
                            if location
                            else _place_named(where)
                        )
                    except AnyskyError as error:
                        data.notes.append(f"Egress for {where} is not counted: {error.message}")
                        continue
                    stated += [location] if location and not is_written else []
                    data.flows.append(Flow(place, gigabytes, is_written))
                    data.notes.append(_counted(data.flows[-1], where, ""))
            for spec in mounts.bucket_specs(task).values():
                with contextlib.suppress(AnyskyError):  # the launch says what is wrong with it
                    location = await self._location(spec)
                    if location and not any(
                        contains(location, each) or contains(each, location) for each in stated
                    ):
                        await self._add_mount(
                            data, location, task.num_nodes if spec.mode == "COPY" else 1, access, is_offline
                        )
        return data

    async def _location(self, spec: StorageSpec) -> Location | None:
        """None for a bucket that is yet to be made, which will be where the task runs."""
        if url := mounts.url_in(spec):
            return parse_url(url)
        name, path = split_name(spec.name or "")
        if record := await self._database.run(lambda tx: buckets.find(tx, name)):
            return below(record.location, path)
        return Location(spec.store, name, path) if spec.store else None

    async def _add_mount(
        self, data: TaskData, location: Location, copies: int, access: Access, is_offline: bool
    ) -> None:
        store = store_named(location.store, access.config)
        if store.protocol == "folder":
            data.only_here = url_of(location)
        elif has_rates(store.provider):
            seen = await self._look(location, access, is_offline, must_measure=True)
            if seen.gigabytes:
                data.flows.append(Flow(Place(store.provider, seen.region), seen.gigabytes * copies))
            if seen.gigabytes and not seen.is_complete:
                url = url_of(location)
                hint = f" It holds more: state how much with `inputs: {{{url}: GB}}`."
                data.notes.append(_counted(data.flows[-1], url, hint))
            elif seen.gigabytes * copies >= 0.1:
                data.notes.append(_counted(data.flows[-1], url_of(location), ""))

    async def _place(self, location: Location, access: Access, is_offline: bool) -> Place:
        cloud = store_named(location.store, access.config).provider
        if location.region or not has_rates(cloud):
            return Place(cloud, location.region)
        return Place(cloud, (await self._look(location, access, is_offline, must_measure=False)).region)

    async def _look(
        self, location: Location, access: Access, is_offline: bool, must_measure: bool
    ) -> _Sighting:
        self._seen = {
            key: each for key, each in self._seen.items() if each.at > time.monotonic() - _KEPT_SECONDS
        }
        key = (location, must_measure, hash(frozenset(access.variables.items())))
        if key in self._seen:
            return self._seen[key]
        seen = _Sighting(location.region)
        with contextlib.suppress(AnyskyError, TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                if is_offline:  # then a store is asked only if the user has set it up
                    await opening.require_credentials(
                        store_named(location.store, access.config), access, location.account
                    )
                found = await opening.find(location, access, only_reading=False)
                seen.region, count = found.bucket.location.region, 0
                if found.file:
                    seen.gigabytes = found.file.size / _GB
                elif must_measure:
                    async for entry in found.bucket.entries(prefix_of(location.path)):
                        if (count := count + 1) > _MOST_OBJECTS:
                            break
                        seen.gigabytes += entry.size / _GB
                seen.is_complete = count <= _MOST_OBJECTS
        self._seen[key] = seen
        return seen


def _place_named(infra: str) -> Place:
    cloud, region, _ = parse_infra(infra)
    return Place(cloud or "", region)


def _counted(flow: Flow, where: str, more: str) -> str:
    cloud, region = flow.place
    if not flow.is_written and not has_rates(cloud):
        return f"Egress from {where} is not counted: anysky has no rates for {cloud}."
    place = f"{cloud}/{region}" if region else f"{cloud}, region unknown"
    size = f"{flow.gigabytes:,.0f}" if flow.gigabytes >= 100 else f"{flow.gigabytes:.3g}"
    named = where if place == where else f"{where} ({place})"
    return f"Egress counts {size} GB {'to' if flow.is_written else 'from'} {named}.{more}"
