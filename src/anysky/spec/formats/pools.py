"""ssh_node_pools.yaml. Messages quote no address or user, since a password may have strayed into one."""

import re

from anysky.errors import InvalidInputError
from anysky.spec.formats.values import WORD
from anysky.spec.problems import quoted_key
from anysky.spec.records import Field, Record
from anysky.spec.shapes import TEXT, Either, ListOf, MapOf, Shorthand, integer, spelled
from anysky.spec.units import parse_integer

# Neither may start with `-`, which ssh would take for an option.
_USER = r"[^\s:-][^\s:]{0,255}"
_NAME = r"\w[\w.+%-]{0,255}"
_IPV6 = r"(?=[^:]*:[^:]*:)[0-9A-Fa-f:.]{2,45}(?:%[\w.-]+)?"


def split_host(text: str) -> tuple[str | None, str, int | None]:
    """User, address and port, from `[USER@]ADDRESS[:PORT]`."""
    pattern = rf"(?:ssh://)?(?:({_USER})@)?(?:(?:({_NAME})|\[({_IPV6})\])(?::([0-9]{{1,5}}))?|({_IPV6}))"
    match = re.fullmatch(pattern, text.strip())
    if not match:
        hint = "Write [USER@]ADDRESS[:PORT], or an alias from ~/.ssh/config."
        raise InvalidInputError("This is not a host.", hint)
    port = parse_integer(match[4], 1, 65535) if match[4] else None
    return match[1], match[2] or match[3] or match[5], port


def _check_user(user: str) -> None:
    if not re.fullmatch(_USER, user):
        raise InvalidInputError("This is not a user's name.", "It has no spaces or colons.")


def _check_jump_hosts(text: str) -> None:
    for hop in text.split(","):
        split_host(hop)


def _check_pool_name(name: str) -> None:
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9._-]{0,127}", name):
        hint = "Use letters, digits, '-', '_' and '.'."
        raise InvalidInputError(f"{quoted_key(name)} cannot be a pool's name.", hint)


_ADDRESS = spelled(split_host, "10.0.0.1", "ubuntu@gpu-box:2222")
LOGIN_FIELDS = {
    "user": Field(
        spelled(_check_user, "ubuntu"),
        "The account to log in as. Default: that of ~/.ssh/config, or your own name.",
    ),
    "port": Field(integer(1, 65535), "The SSH port. Default: that of ~/.ssh/config, or 22."),
    "identity_file": Field(WORD, "A private key. A relative path starts at this file's folder."),
    "password": Field(TEXT, "The user's password. It is never shown in listings or errors."),
    "jump_host": Field(
        spelled(_check_jump_hosts, "me@bastion:22"),
        "`[USER@]HOST[:PORT]`, or several with commas, as OpenSSH's `ProxyJump`.",
    ),
}
_HOST = Record({"ip": Field(_ADDRESS, "The host's address, name or alias.", required=True), **LOGIN_FIELDS})
_HOSTS = ListOf(Either(Shorthand(_ADDRESS, lambda address: {"ip": address}), _HOST), non_empty=True)

NODE_POOLS = MapOf(
    Record({"hosts": Field(_HOSTS, "The pool's machines.", required=True), **LOGIN_FIELDS}),
    key=_check_pool_name,
)
