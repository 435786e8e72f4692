"""What a group's things are called. They are found by name, which unlike a label cannot be changed."""

import re
import uuid

from anysky.providers.errors import BadRequest

GROUP_LABEL = "anysky-group"
_LABEL = re.compile(r"[\w-]{0,63}")
_TOKEN_DIGITS = 10  # that end a group's name


def stem(group_name: str) -> str:
    """The network tag, and the name of what the group has one of."""
    return f"anysky-{group_name}"


def machine(group_name: str, rank: int, token: str | None = None) -> str:
    """A name has 63 letters at most, so a replacement's keeps only the random end of its group's."""
    return f"{stem(group_name[-_TOKEN_DIGITS:])}-{rank}-{token}" if token else f"{stem(group_name)}-{rank}"


def machines_filter(*group_names: str) -> str:
    """Fits their machines' names and URLs, and maybe others. It avoids parentheses, which filters parse."""
    return "|".join(f".*{name[-_TOKEN_DIGITS:]}-.*" for name in group_names)


def place_in(group_name: str, name: str) -> tuple[int, str | None] | None:
    """A machine's rank and token. None if it is not of that group."""
    first, later = stem(group_name), stem(group_name[-_TOKEN_DIGITS:])
    found = re.fullmatch(f"{first}-([0-9]+)|{later}-([0-9]+)-([a-z0-9]+)", name)
    return (int(found[1] or found[2]), found[3]) if found else None


def request_id(*parts: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, "/".join(("anysky", *parts))))


def last(link: str) -> str:
    return link.rpartition("/")[2]


def path_of(link: str) -> str:
    """Replies spell a resource as a URL, under a host that is not the one to call."""
    return link[link.index("projects/") :]


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def as_label(text: str) -> str:
    return re.sub("[^a-z0-9_-]", "-", text.lower())[:63]


def checked_labels(labels: dict[str, str]) -> dict[str, str]:
    for key, value in labels.items():
        is_spelt = all(_LABEL.fullmatch(each) and each == each.lower() for each in (key, value))
        if not (is_spelt and key[:1].isalpha()) or key.startswith("anysky-"):
            hint = (
                "Keys and values have up to 63 lower-case letters, digits, `_` and `-`. "
                "A key starts with a letter, and not with `anysky-`."
            )
            raise BadRequest(f"the label {key[:70]!r} cannot be a GCP label", hint, scope="account")
    return labels
