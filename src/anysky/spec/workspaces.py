"""What a workspace's settings mean. Their format is in `formats/config.py`."""

import re
from collections.abc import Mapping
from typing import Any

from anysky.errors import InvalidInputError, InvalidWorkspaceNameError
from anysky.spec.config import Config
from anysky.spec.infra import PROVIDER_NAMES, STORAGE_PROVIDER_NAMES

# The rest of its settings are config.
OWN_KEYS = ("private", "allowed_users", "budget", "quota", "user_keys", "server_credentials")
# SkyPilot's ways to choose an account, and the variables that do so here.
ACCOUNT_KEYS = {
    "aws.profile": ("AWS_PROFILE",),
    "gcp.project_id": ("CLOUDSDK_CORE_PROJECT", "GOOGLE_CLOUD_PROJECT"),
}
_EVERY_PROVIDER = tuple(dict.fromkeys((*PROVIDER_NAMES, *STORAGE_PROVIDER_NAMES)))


def check_workspace_name(name: str) -> None:
    if not re.fullmatch("[a-z][a-z0-9_-]{0,62}", name):
        raise InvalidWorkspaceNameError(
            f"{name[:80]!r} cannot be a workspace's name.",
            "Use up to 63 lower-case letters, digits, - and _, and start with a letter.",
        )


def user_name(typed: str) -> str:
    """As it is stored, which is in lower case."""
    name = typed.strip().lower()
    if not (typed.isascii() and re.fullmatch("[a-z0-9][a-z0-9._@+-]{0,127}", name)):
        hint = "Use an e-mail address, or up to 128 letters, digits and `._@+-`."
        raise InvalidInputError(f"{typed[:80]!r} cannot be a user's name.", hint)
    return name


def in_workspace(config: Config, settings: Mapping[str, Any]) -> Config:
    """Its settings outrank the server's and the caller's, but can only narrow `allowed_clouds`."""
    if not settings:
        return config
    own = Config(settings)
    disabled = [name for name in _EVERY_PROVIDER if own.get(f"{name}.disabled")]
    rest = own.without(*OWN_KEYS, *ACCOUNT_KEYS, *(f"{name}.disabled" for name in _EVERY_PROVIDER)).data
    if disabled or own.get("allowed_clouds") is not None:
        wanted = own.get("allowed_clouds", config.get("allowed_clouds", _EVERY_PROVIDER))
        permitted = config.get("allowed_clouds", wanted)
        rest["allowed_clouds"] = [name for name in wanted if name in permitted and name not in disabled]
    return config.overlaid({key: value for key, value in rest.items() if value not in (None, {})})


def account_variables(settings: Mapping[str, Any]) -> dict[str, str]:
    own = Config(settings)
    return {name: own.get(key) for key, names in ACCOUNT_KEYS.items() for name in names if own.get(key)}
