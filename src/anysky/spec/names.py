"""What clusters, groups, volumes and variables may be called."""

import re

from anysky.errors import InvalidClusterNameError, InvalidInputError
from anysky.spec.problems import quoted, quoted_key

MAX_CLUSTER_NAME = 128  # names become folder names and SSH host names
_MAX_VOLUME_NAME = 253  # as for a claim on Kubernetes
_TAG_LENGTH = 24


def check_cluster_name(name: str) -> None:
    if len(name) > MAX_CLUSTER_NAME:
        raise InvalidClusterNameError(f"A cluster's name has at most {MAX_CLUSTER_NAME} characters.")
    if not re.fullmatch("[A-Za-z]([A-Za-z0-9._-]*[A-Za-z0-9])?", name):
        raise InvalidClusterNameError(
            f"{quoted(name)} cannot be a cluster's name.",
            "Start with a letter, end with a letter or digit, and use only those, '-', '_' and '.' between.",
        )


def check_volume_name(name: str) -> None:
    if len(name) > _MAX_VOLUME_NAME or not re.fullmatch("[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise InvalidInputError(
            f"{quoted(name)} cannot be a volume's name.",
            f"Use up to {_MAX_VOLUME_NAME} letters, digits, '-', '_' and '.', with a letter or digit first.",
        )


def tag_safe(name: str) -> str:
    """The start of a name, as every provider takes it."""
    return re.sub("[^a-z0-9]+", "-", name.lower())[:_TAG_LENGTH].rstrip("-")


def check_variable_name(name: str) -> None:
    if not (name.isascii() and name.isidentifier()):
        raise InvalidInputError(
            f"{quoted_key(name)} cannot be a variable's name.",
            "Use letters, digits and '_', and do not start with a digit.",
        )
