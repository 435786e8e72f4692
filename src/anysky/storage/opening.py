"""From a location to its bucket: signing in to the store, and finding out what is there."""

from dataclasses import dataclass

from msgspec.structs import replace

from anysky.api.buckets import Location
from anysky.api.caller_variables import tenant_of
from anysky.errors import AnyskyError, StorageSourceError
from anysky.storage import azure, gcs, hub, s3
from anysky.storage.access import Access
from anysky.storage.azure_logins import AzureLogin
from anysky.storage.bucket import Bucket, Entry, Missing, NoCredentials, Refused
from anysky.storage.folder import Folder
from anysky.storage.gcs_logins import GoogleLogin
from anysky.storage.s3_keys import S3Login
from anysky.storage.stores import Store, is_allowed, store_named
from anysky.storage.urls import url_of


@dataclass
class Found:
    bucket: Bucket
    file: Entry | None  # if the path is that of one object
    is_empty: bool


async def open_bucket(location: Location, access: Access) -> Bucket:
    """Asks the store nothing yet."""
    store = store_named(location.store, access.config)
    match store.protocol:
        case "s3":
            return s3.S3Bucket(location, await _s3_login(store, access), access)
        case "azure":
            return azure.Container(location, AzureLogin(access, location.account), access)
        case "gcs":
            return gcs.GoogleBucket(location, GoogleLogin(access), access)
        case "hub":
            return hub.Repository(location, access)
        case "folder":
            _require_server(access)
            return Folder.in_store(location)


async def require_credentials(store: Store, access: Access, account: str | None = None) -> None:
    """Raises NoCredentials unless the user has some. Whether they are good is for `check` to say."""
    if not is_allowed(store, access.config):
        raise NoCredentials(f"{store.provider} is not in the config's `allowed_clouds`.")
    match store.protocol:
        case "s3":
            login = await _s3_login(store, access)
            await login.key()
            login.endpoint_in(login.region)
        case "azure":
            AzureLogin(access, account).require()
        case "gcs":
            GoogleLogin(access).require()
        case "hub":
            hub.token(access)
        case "folder":
            _require_server(access)


async def check(store: Store, access: Access) -> None:
    await require_credentials(store, access)
    match store.protocol:
        case "s3":
            await s3.creation_times(await _s3_login(store, access), access)
        case "azure":
            await azure.check(AzureLogin(access, None), access)
        case "gcs":
            await GoogleLogin(access).token()
        case "hub":
            await hub.check(access)


async def find(location: Location, access: Access, *, only_reading: bool) -> Found:
    """A place that must be there. Its location is public if that will do, or nothing else would."""
    store, url = store_named(location.store, access.config), url_of(location)
    try:
        await require_credentials(store, access, location.account)
    except NoCredentials as lack:
        try:
            return await _look(replace(location, is_public=True), access)
        except Missing as error:
            raise _mistyped(url, lack) from error
        except (Refused, NoCredentials) as error:
            raise NoCredentials(f"Cannot reach {url}. {lack.message}", lack.hint) from error
    try:
        found = await _look(location, access)
    except Missing as error:
        raise _mistyped(url, None) from error
    except Refused as error:
        if public := await _if_public(location, access):
            return public
        raise Refused(error.message, "Check the name: it may be someone else's bucket.") from error
    if only_reading and not found.bucket.is_on_this_computer:
        return await _if_public(found.bucket.location, access) or found
    return found


async def _if_public(location: Location, access: Access) -> Found | None:
    """A bucket that anyone may list may still keep its objects to itself."""
    try:
        found = await _look(replace(location, is_public=True), access)
        if found.file is None:
            sample = await anext(found.bucket.entries(location.path and f"{location.path}/", page=10), None)
            if sample is None or not await found.bucket.is_readable(sample):
                return None
    except AnyskyError:
        return None
    return found


async def _look(location: Location, access: Access) -> Found:
    bucket = await open_bucket(location, access)
    try:
        is_empty = await bucket.is_empty(location.path)
    except Refused:  # one object may be readable where nothing may be listed
        if not location.path or not (file := await bucket.entry(location.path)):
            raise
        return Found(bucket, file, False)
    file = await bucket.entry(location.path) if is_empty and location.path else None
    return Found(bucket, file, is_empty and file is None)


def _require_server(access: Access) -> None:
    if tenant_of(access.variables) is not None:
        raise NoCredentials("The folder store is on the server's own disk, which is not shared.")


def _mistyped(url: str, lack: NoCredentials | None) -> StorageSourceError:
    hint = f"If it is private: {lack.one_line}" if lack else "Only a bucket with a `name` is ever created."
    return StorageSourceError(f"{url} does not exist.", f"Check the spelling. {hint}")


async def _s3_login(store: Store, access: Access) -> S3Login:
    async def sign_in() -> S3Login:
        return S3Login(store, access)

    return await access.once(("login", store.name), sign_in)
