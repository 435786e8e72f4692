"""Where a caller's AWS credentials may come from, as far as that shows without the SDK."""

import hashlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

Variables = Mapping[str, str]

RENEW = "Renew them, for example with `aws sso login`; anysky needs no restart."

_NAMING_A_SOURCE = (
    *("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
# What Nitro and Xen instances say about themselves.
_EC2_MARKS = {"/sys/class/dmi/id/sys_vendor": b"Amazon EC2", "/sys/hypervisor/uuid": b"ec2"}


@dataclass(frozen=True)
class Login:
    access_key: str
    secret_key: str = field(repr=False)
    token: str | None = field(repr=False)
    method: str
    region: str  # the profile's, for calls that belong to none


def user_path(variables: Variables, path: str) -> str:
    """With `~` as the caller's home, not the server's."""
    home = variables.get("HOME") or variables.get("USERPROFILE") or os.devnull
    return home + path[1:] if path.startswith(("~/", "~\\")) else path


def config_file(variables: Variables) -> str:
    return user_path(variables, variables.get("AWS_CONFIG_FILE") or "~/.aws/config")


def credentials_file(variables: Variables) -> str:
    return user_path(variables, variables.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials")


def has_sign_of_credentials(variables: Variables) -> bool:
    return any(map(variables.get, _NAMING_A_SOURCE)) or any(map(bytes.strip, _files(variables)))


def may_have_instance_role(variables: Variables) -> bool:
    """Off EC2, the metadata address is silent, which takes seconds to find out, or is someone else's."""
    if variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        return False
    if variables.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") or sys.platform != "linux":
        return True
    return any(_content(path).startswith(mark) for path, mark in _EC2_MARKS.items())


def is_on_ec2(variables: Variables) -> bool:
    """For where nobody has asked for a search, which must not take seconds. Only Linux can tell."""
    return sys.platform == "linux" and may_have_instance_role(variables)


def fingerprint(variables: Variables) -> bytes:
    """Changes with anything that could lead to other credentials."""
    named = sorted(item for item in variables.items() if item[0].startswith("AWS_") or item[0] == "HOME")
    return hashlib.sha256(repr((named, _files(variables))).encode()).digest()


def _files(variables: Variables) -> list[bytes]:
    return [_content(config_file(variables)), _content(credentials_file(variables))]


def _content(path: str) -> bytes:
    try:
        return Path(path).read_bytes() if os.path.isfile(path) else b""
    except OSError:
        return b""
