"""Gathers this computer's credentials for a provider, to give them to a workspace."""

import os
import re
from pathlib import Path

from anysky.api.caller_variables import caller_variables
from anysky.api.team import Credentials
from anysky.errors import InvalidInputError
from anysky.spec.cloud import declared_clouds
from anysky.spec.infra import parse_cloud

_MOST_BYTES = 1024 * 1024


def read_file(path: str) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > _MOST_BYTES:
        raise InvalidInputError(f"{path} is too large to be a file of credentials.")
    return content


def of_provider(typed: str) -> Credentials:
    """A file that a variable names comes along, and the variable then names its copy."""
    name, given = parse_cloud(typed), caller_variables(os.environ)
    if name == "kubernetes":
        return Credentials(files={".kube/config": read_file(given.get("KUBECONFIG", "~/.kube/config"))})
    if (cloud := declared_clouds().get(name or "")) is None:
        raise InvalidInputError(
            f"{typed} has no credentials that can be found.", "Name its files with --file."
        )
    own = (*cloud.variables, *cloud.key_variables)
    prefixes = tuple(each[:-1] for each in own if each.endswith("*"))
    variables = {key: value for key, value in given.items() if key in own or key.startswith(prefixes)}
    variables.pop("AWS_EC2_METADATA_DISABLED", None)  # that is for `server_credentials` to lift
    found = Credentials(variables=variables)
    for key, value in variables.items():
        if os.path.isabs(value) and os.path.isfile(value):
            found.files[f".variables/{key}"], variables[key] = read_file(value), f"~/.variables/{key}"
    for path in (each for each in (*cloud.key_files, *cloud.other_files) if each.startswith("~/")):
        if Path(path).expanduser().is_file():
            found.files[path[2:]] = read_file(path)
    if not (found.files or any(re.search("KEY|TOKEN|SECRET|PASSWORD", each) for each in variables)):
        raise InvalidInputError(f"No credentials for {cloud.name} were found on this computer.", cloud.set_up)
    return found
