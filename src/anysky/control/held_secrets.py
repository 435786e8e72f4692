"""Gives a task the values of its `managed_secrets`."""

from msgspec.structs import replace

from anysky.api.calls import Caller
from anysky.errors import InvalidInputError, NotFoundError
from anysky.spec.names import check_variable_name
from anysky.spec.problems import did_you_mean
from anysky.spec.task import TaskSpec
from anysky.state.database import Transaction
from anysky.state.team import secrets
from anysky.state.vault import Vault


def filled_in(tx: Transaction, vault: Vault, caller: Caller, task: TaskSpec) -> TaskSpec:
    """The caller's own secret wins over the workspace's. A value that the task gives wins over both."""
    held = {each.name: each for each in secrets.readable_by(tx, caller.workspace, caller.user)}
    variables, files = {}, {}
    for wanted in task.managed_secrets:
        if wanted.name not in held:
            hint = did_you_mean(wanted.name, held) or f"Store it with `anysky secrets set {wanted.name}`."
            raise NotFoundError(f"You have no secret {wanted.name} in workspace {caller.workspace}.", hint)
        value = vault.unseal(held[wanted.name].sealed_value, str)
        if wanted.mount_path:
            files[wanted.mount_path] = value
            continue
        try:
            check_variable_name(wanted.name)
        except InvalidInputError as error:
            raise InvalidInputError(error.message, "Give that secret a `mount_path`.") from None
        variables[wanted.name] = value
    secret_files = task.secret_files | files
    return replace(task, secrets=variables | task.secrets, secret_files=secret_files, managed_secrets=())
