"""Bucket URLs and names, to and from locations."""

import re
from urllib.parse import quote, unquote

from msgspec.structs import replace

from anysky.api.buckets import Location
from anysky.errors import NotSupportedError, StorageNameError, StorageSourceError
from anysky.spec.problems import quoted
from anysky.spec.storage import STORE_OF_SCHEME, store_of_scheme, url_scheme

_SCHEME_OF_STORE = {store: scheme for scheme, store in STORE_OF_SCHEME.items()}
_ANY_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}"
_NEW_NAMES = {
    "azure": (r"(?!.*--)[a-z0-9][a-z0-9-]{1,61}[a-z0-9]", "3 to 63 small letters, digits and single dashes"),
    "gcs": (r"(?!goog)[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]", "3 to 63 small letters, digits, dashes and _"),
    "local": (_ANY_NAME, "letters, digits, dots, dashes and _"),
}
_NEW_S3_NAME = (
    r"(?!.*\.\.)[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]",
    "3 to 63 small letters, digits, dots and dashes",
)
_FORMS = {
    "azure": (
        r"(?P<account>[a-z0-9]{3,24})\.blob\.core\.windows\.net/(?P<bucket>[$\w-]+)(?P<path>/[^?]*)?",
        "https://ACCOUNT.blob.core.windows.net/CONTAINER/PATH, with no token. Fetch other URLs in `setup`",
    ),
    "ibm": (rf"(?P<region>[a-z0-9-]+)/(?P<bucket>{_ANY_NAME})(?P<path>/.*)?", "cos://REGION/BUCKET/PATH"),
    "oci": (
        rf"(?P<bucket>{_ANY_NAME})(@(?P<region>[a-z0-9-]+))?(?P<path>/.*)?",
        "oci://BUCKET/PATH or oci://BUCKET@REGION/PATH",
    ),
    "hf": (
        rf"(?P<bucket>((datasets|spaces)/)?{_ANY_NAME}/{_ANY_NAME})(@(?P<revision>[^/]+))?(?P<path>/.*)?",
        "hf://OWNER/MODEL or hf://datasets/OWNER/NAME, then @REVISION and /PATH if you like",
    ),
}


def parse_url(url: str) -> Location:
    """Whether there is such a place is for the store to say."""
    scheme = url_scheme(url) or ""
    store, rest = store_of_scheme(scheme), url[len(scheme) + 3 :]
    if store is None:
        known = ", ".join(f"{each}://" for each in STORE_OF_SCHEME)
        raise StorageSourceError(f"{quoted(url.partition('?')[0])} is not a bucket's URL.", f"Use {known}.")
    if store == "hf" and rest.startswith("buckets/"):
        raise NotSupportedError(f"{url}: only Hugging Face's models, datasets and spaces can be read.")
    pattern, form = _FORMS.get(store, (rf"(?P<bucket>{_ANY_NAME})(?P<path>/.*)?", f"{scheme}://BUCKET/PATH"))
    if not (match := re.fullmatch(pattern, rest, re.ASCII)):
        raise StorageSourceError(f"{quoted(url.partition('?')[0])} is not a bucket's URL.", f"Write {form}.")
    parts = match.groupdict()
    path, revision = parts["path"] or "", parts.get("revision")
    return Location(
        store,
        parts["bucket"],
        _clean(unquote(path) if store == "azure" else path, url),
        region=parts.get("region"),
        account=parts.get("account"),
        revision=revision and unquote(revision),
    )


def url_of(location: Location) -> str:
    place, path = location.bucket, location.path
    if location.store == "azure":
        place, path = f"{location.account}.blob.core.windows.net/{place}", quote(path)
    elif location.store == "ibm":
        place = f"{location.region}/{place}"
    elif location.revision:
        place += f"@{quote(location.revision, safe='')}"
    return f"{_SCHEME_OF_STORE.get(location.store, location.store)}://{joined(place, path)}"


def split_name(name: str) -> tuple[str, str]:
    """A task's `name` is a bucket, and maybe a path in it."""
    bucket, _, path = name.partition("/")
    if not re.fullmatch(_ANY_NAME, bucket):
        hint = "Put a URL under `source`." if url_scheme(name) else "Use letters, digits and dashes."
        raise StorageNameError(f"{quoted(name)} is not a bucket's name.", hint)
    return bucket, _clean(path, name)


def check_new_name(location: Location) -> None:
    pattern, rule = _NEW_NAMES.get(location.store, _NEW_S3_NAME)
    if not re.fullmatch(pattern, location.bucket):
        raise StorageNameError(
            f"A bucket in {location.store} cannot be named {quoted(location.bucket)}.",
            f"Use {rule}, with a letter or digit at each end.",
        )


def joined(*parts: str) -> str:
    return "/".join(filter(None, parts))


def below(location: Location, path: str) -> Location:
    return replace(location, path=joined(location.path, path))


def contains(outer: Location, inner: Location) -> bool:
    is_same_bucket = (outer.store, outer.account, outer.bucket) == (inner.store, inner.account, inner.bucket)
    return is_same_bucket and (not outer.path or f"{inner.path}/".startswith(f"{outer.path}/"))


def _clean(path: str, whole: str) -> str:
    steps = [step for step in path.split("/") if step not in ("", ".")]
    if ".." in steps or re.search(r"[\x00-\x1f\x7f]", path):
        raise StorageSourceError(
            f"{quoted(whole)} has `..` or a control character in its path.", "Remove it."
        )
    return "/".join(steps)
