"""Works out which bucket each of a task's mounts means. It asks the stores, and changes nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from anysky.api.buckets import BucketMount, Location
from anysky.api.plans import Offer
from anysky.errors import (
    AnyskyError,
    InvalidConfigError,
    StorageSourceError,
    StorageSpecError,
)
from anysky.spec.storage import StorageSpec
from anysky.spec.task import TaskSpec
from anysky.state.buckets import BucketRecord
from anysky.storage import mounts, opening
from anysky.storage.access import Access
from anysky.storage.bucket import Missing, NoCredentials, Refused
from anysky.storage.stores import Store, all_stores, store_named
from anysky.storage.urls import below, check_new_name, parse_url, split_name, url_of


@dataclass
class Named:
    """The bucket behind a `name`."""

    name: str
    location: Location
    is_new: bool  # it is for us to make
    persistent: bool = True


@dataclass
class Choice:
    mounts: list[BucketMount] = field(default_factory=list)
    named: dict[str, Named] = field(default_factory=dict)
    sources: dict[str, str | tuple[str, ...]] = field(default_factory=dict)  # what to upload, by target
    notes: list[str] = field(default_factory=list)


class Chooser:
    """`offer` is where the task will most likely run, and so where a new bucket belongs."""

    def __init__(self, access: Access, records: Mapping[str, BucketRecord], offer: Offer | None) -> None:
        self._access = access
        self._config = access.config
        self._records = records
        self._offer = offer
        self._choice = Choice()

    async def choose(self, task: TaskSpec) -> Choice:
        choice, specs = self._choice, mounts.bucket_specs(task)
        for target, spec in specs.items():
            mounts.check_spec(target, spec)
            choice.notes += mounts.idle_keys(target, spec)
        # Uploads first: another mount may name the bucket that one of them makes.
        for target, spec in sorted(specs.items(), key=lambda each: not mounts.local_source(each[1])):
            url = mounts.url_in(spec)
            choice.mounts.append(
                await (self._by_url(target, spec, url) if url else self._by_name(target, spec))
            )
        for named in choice.named.values():
            wishes = [
                s.persistent for s in specs.values() if not mounts.url_in(s) and _bucket_of(s) == named.name
            ]
            named.persistent = any(wishes)
            choice.notes += self._fate(named)
        return choice

    def _mount(self, target: str, spec: StorageSpec, location: Location) -> BucketMount:
        return BucketMount(
            target,
            url_of(location),
            location,
            spec.mode,
            read_only=mounts.is_read_only(spec, self._config),
            cache=mounts.cache_options(spec, self._config),
        )

    async def _by_url(self, target: str, spec: StorageSpec, url: str) -> BucketMount:
        location = parse_url(url)
        if store_named(location.store, self._config).protocol == "hub" and spec.mode != "COPY":
            self._choice.notes.append(f"{target}: {url} is copied, as Hugging Face cannot be mounted.")
            spec = replace(spec, mode="COPY")
        only_reading = mounts.is_read_only(spec, self._config)
        found = await opening.find(location, self._access, only_reading=only_reading)
        mount = replace(self._mount(target, spec, found.bucket.location), url=url_of(location))
        if mount.location.is_public and not only_reading:
            self._choice.notes.append(f"{target} is read-only, as {url} is reached without credentials.")
            mount = replace(mount, read_only=True)
        if found.is_empty and location.path:
            if mount.read_only:
                raise StorageSourceError(f"There is nothing at {url}.", "Check the path.")
            self._choice.notes.append(f"There is nothing at {url} yet, so {target} starts empty.")
        if found.file is None:
            return mount
        if spec.mode != "COPY":
            raise StorageSpecError(f"{url} is one file, which cannot be mounted.", "Use `mode: COPY`.")
        name = location.path.rpartition("/")[2] if target.endswith("/") else ""
        return replace(mount, target=target + name, is_one_file=True)

    async def _by_name(self, target: str, spec: StorageSpec) -> BucketMount:
        name, path = split_name(spec.name or "")
        named = (
            self._choice.named.get(name) or await self._recorded(name) or await self._unrecorded(name, spec)
        )
        if spec.store not in (None, named.location.store):
            raise StorageSpecError(
                f"The bucket named {name} is {url_of(named.location)}, not in {spec.store}.",
                f"Use another name, or first run `anysky storage delete {name}`.",
            )
        source = mounts.local_source(spec)
        if (
            named.is_new
            and not source
            and name not in self._choice.named
            and mounts.is_read_only(spec, self._config)
        ):
            raise StorageSpecError(
                f"There is no bucket {url_of(named.location)}, and an empty one is of no use to read.",
                "Check the name and the `store`, or give it a `source` to upload.",
            )
        self._choice.named[name] = named
        if source:
            self._choice.sources[target] = source
        return self._mount(target, spec, below(named.location, path))

    async def _recorded(self, name: str) -> Named | None:
        if (record := self._records.get(name)) is None:
            return None
        if record.state == "deleting":
            problem = f"The bucket {record.url} is being deleted" + (
                f": {record.reason}" if record.reason else "."
            )
            raise AnyskyError(problem, f"Run `anysky storage delete {name}` to see that through.")
        if await self._if_there(record.location):
            return Named(name, record.location, is_new=False)
        if record.state == "ready":
            raise StorageSpecError(
                f"The bucket {record.url} is no longer there.",
                f"To start again with an empty one, first run `anysky storage delete {name}`.",
            )
        return Named(name, record.location, is_new=True)

    async def _unrecorded(self, name: str, spec: StorageSpec) -> Named:
        if spec.store is None and mounts.local_source(spec) and (shared := self._config.get("jobs.bucket")):
            return await self._in_shared_bucket(name, shared)
        store = store_named(spec.store, self._config) if spec.store else await self._usual_store(name)
        if store.protocol == "hub":
            raise StorageSpecError("Hugging Face is only a source.", "Write `source: hf://OWNER/NAME`.")
        region = self._offer.region if self._offer and self._offer.cloud == store.provider else None
        location = Location(store.name, name, region=region)
        if there := await self._if_there(location):
            return Named(name, there, is_new=False)
        location = (await opening.open_bucket(location, self._access)).location
        check_new_name(location)
        return Named(name, location, is_new=True)

    async def _usual_store(self, name: str) -> Store:
        """That of the task's cloud, or else the first that is set up."""
        cloud = self._offer.cloud if self._offer else None
        stores = [each for each in all_stores(self._config).values() if each.protocol != "hub"]
        for store in sorted(stores, key=lambda each: each.provider != cloud):
            if store.protocol != "folder" or store.provider == cloud:
                try:
                    await opening.require_credentials(store, self._access)
                except NoCredentials:
                    continue
                return store
        raise NoCredentials(
            f"No store is set up in which to make the bucket {name}.", "`anysky check` says what each needs."
        )

    async def _in_shared_bucket(self, name: str, url: str) -> Named:
        try:
            shared = parse_url(url)
            await opening.require_credentials(
                store_named(shared.store, self._config), self._access, shared.account
            )
            found = await opening.find(below(shared, name), self._access, only_reading=False)
        except NoCredentials as error:
            problem = f"The config's `jobs.bucket` is {url}, whose store is not enabled. {error.message}"
            raise NoCredentials(problem, error.hint) from error
        except AnyskyError as error:
            raise InvalidConfigError(f"The config's `jobs.bucket` cannot be used. {error.message}") from error
        return Named(name, found.bucket.location, is_new=found.is_empty)

    async def _if_there(self, location: Location) -> Location | None:
        await opening.require_credentials(
            store_named(location.store, self._config), self._access, location.account
        )
        bucket = await opening.open_bucket(location, self._access)
        try:
            await bucket.is_empty(location.path)
        except Missing:
            return None
        except Refused as error:
            raise Refused(error.message, "If that bucket is someone else's, choose another name.") from error
        return bucket.location

    def _fate(self, named: Named) -> list[str]:
        url, record = url_of(named.location), self._records.get(named.name)
        if named.is_new:
            region = f" in {named.location.region}" if named.location.region not in (None, "auto") else ""
            later = "" if named.persistent else ", and deleted when its last cluster has ended"
            return [
                f"The {'folder' if named.location.path else 'bucket'} {url} will be created{region}{later}."
            ]
        if named.persistent or (record and not record.persistent):
            return []
        why = "an earlier launch asked to keep it" if record and record.mark else "anysky did not create it"
        return [f"{url} is kept in spite of `persistent: false`, as {why}."]


def _bucket_of(spec: StorageSpec) -> str:
    return split_name(spec.name or "")[0]
