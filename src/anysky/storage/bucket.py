"""What each kind of store must do with one bucket."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from anysky.api.buckets import BucketMount, Grant, Location
from anysky.errors import NotFoundError, StorageError
from anysky.storage.urls import joined, url_of

Data = bytes | memoryview
# The name of the tag by which we know a bucket for ours, and of the metadata that says what an object is.
MARK = "anysky_mark"
ORIGIN = "anyskyorigin"
MARK_KEY = ".anysky-bucket"  # the object that holds the mark where a server keeps no tags


class Missing(StorageError, NotFoundError):
    """The store says that there is no such bucket or object."""


class Refused(StorageError):
    """The store answered, and did not do it."""


class Unanswered(StorageError):
    """Whether the store did it is unknown."""


class NoCredentials(StorageError):
    pass


class CannotScope(Exception):
    """Says why there is no credential for just this bucket."""


class Entry(Struct, frozen=True):
    key: str
    size: int
    version: str  # changes with the content
    modified: float = 0
    digest: str | None = None  # see checksums.py; that of a listing may turn out to be no checksum
    origin: str | None = None  # what we copied it from: a digest, or else a version's hash


class Upload(ABC):
    """A large object on its way. `held` has the MD5 of each part that has arrived, by its index."""

    held: dict[int, bytes]

    @abstractmethod
    async def send(self, index: int, data: Data, md5: bytes) -> None: ...

    @abstractmethod
    async def finish(self) -> None:
        """Makes the object appear, whole."""

    @abstractmethod
    async def abandon(self) -> None: ...

    async def reread(self, index: int) -> Data | None:
        """A part that has arrived, where that costs nothing."""
        return None


class Bucket(ABC):
    """Keys are relative to the bucket, whatever the location's path."""

    is_on_this_computer: ClassVar[bool] = False
    location: Location  # gains its region and the like as the store tells them

    def url(self, key: str = "") -> str:
        return url_of(replace(self.location, path=key))

    @abstractmethod
    def entries(self, prefix: str, page: int = 1000) -> AsyncIterator[Entry]:
        """The objects whose keys start with `prefix`, which is empty or ends with a slash."""

    @abstractmethod
    async def entry(self, key: str) -> Entry | None:
        """With its origin, and a digest only if that is certain."""

    async def digest(self, entry: Entry, like: str | None) -> str | None:
        """In the same form as `like`, if there is a choice."""
        return entry.digest

    async def part_md5s(self, entry: Entry) -> list[bytes] | None:
        """Where they can be had before a copy."""
        return None

    @abstractmethod
    async def read(self, entry: Entry, start: int, length: int) -> Data:
        """Of that version of the object, and no other."""

    @abstractmethod
    async def write(self, key: str, data: Data, md5: bytes, origin: str, source: Entry) -> None: ...

    @abstractmethod
    async def begin(self, key: str, origin: str, source: Entry) -> Upload:
        """Takes up an earlier upload of the same origin, if there is one."""

    @abstractmethod
    async def create(self, mark: str) -> None: ...

    @abstractmethod
    async def mark(self) -> str | None: ...

    async def finish_creating(self, mark: str, asked_at: float) -> bool:
        """After a `create` whose outcome is unknown: whether the bucket that is there came from it."""
        return await self.mark() == mark

    @abstractmethod
    async def clear(self, prefix: str) -> None:
        """Deletes the objects there, and unfinished uploads."""

    @abstractmethod
    async def remove(self) -> None:
        """Deletes the bucket, with all that is in it."""

    @abstractmethod
    async def keyless_grant(self, mount: BucketMount, *, own_identity: bool) -> Grant:
        """For a node that is anonymous, or uses the identity that its cloud gives it."""

    @abstractmethod
    async def scoped_grant(self, mount: BucketMount) -> tuple[Grant, str]:
        """Also says what the credential is and reaches. Raises CannotScope."""

    @abstractmethod
    async def whole_grant(self, mount: BucketMount) -> tuple[Grant, str]:
        """With the user's own credential."""

    async def is_empty(self, path: str) -> bool:
        async for _ in self.entries(prefix_of(path), page=10):
            return False
        return True

    async def is_readable(self, entry: Entry) -> bool:
        return await self.entry(entry.key) is not None

    def root_of(self, mount: BucketMount) -> str:
        return joined(self.location.bucket, mount.location.path)


def prefix_of(path: str) -> str:
    return f"{path}/" if path else ""


async def in_batches(keys: AsyncIterator[str], size: int) -> AsyncIterator[Sequence[str]]:
    batch = []
    async for key in keys:
        batch.append(key)
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch
