"""Workspaces, and their credentials."""

from msgspec.structs import replace

from anysky.api.caller_variables import SHARES_SERVER, TENANT
from anysky.api.team import Credentials, CredentialsChange, WorkspaceChange, WorkspaceInfo
from anysky.control import credentials
from anysky.control.operations import workspaces as managing
from anysky.errors import InvalidInputError, NotFoundError
from anysky.server.access.credential_homes import check_file_path
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.spec.names import check_variable_name
from anysky.state.database import Transaction
from anysky.state.team import workspaces
from anysky.state.team.workspaces import Workspace

routes = Routes()


@routes("GET", "/workspaces", Need.VIEWER)
async def list_workspaces(services: Services) -> list[WorkspaceInfo]:
    """Those that the caller may enter."""

    def read(tx: Transaction) -> list[WorkspaceInfo]:
        found = workspaces.every(tx).values()
        return [_info(services, tx, each) for each in found if each.name in services.visitor.workspaces]

    return await services.world.database.view(read)


@routes("POST", "/workspaces/{name}", Need.ADMIN, does="workspaces.create")
async def create_workspace(services: Services, name: str, body: WorkspaceChange) -> WorkspaceInfo:
    """Its settings are those of an entry in the config's `workspaces`."""
    return await services.world.database.run(lambda tx: _info(services, tx, managing.create(tx, name, body)))


@routes("PATCH", "/workspaces/{name}", Need.ADMIN, does="workspaces.change")
async def change_workspace(services: Services, name: str, body: WorkspaceChange) -> WorkspaceInfo:
    """Clusters that exist keep the config that they were launched with."""
    return await services.world.database.run(
        lambda tx: _renewed(services, tx, managing.apply(tx, managing.existing(tx, name), body))
    )


@routes("DELETE", "/workspaces/{name}", Need.ADMIN, does="workspaces.delete")
async def delete_workspace(services: Services, name: str) -> None:
    """With its secrets and credentials, once it is empty."""
    await services.world.database.run(lambda tx: managing.delete(tx, name))


@routes("PATCH", "/workspaces/{name}/credentials", Need.ADMIN, does="workspaces.credentials")
async def change_credentials(services: Services, name: str, body: CredentialsChange) -> WorkspaceInfo:
    """They can never be read back. What the workspace has running gets them at once."""
    for path in body.add.files:
        check_file_path(path)
    for variable, value in body.add.variables.items():
        check_variable_name(variable)
        if variable in ("HOME", TENANT, SHARES_SERVER) or "\0" in value:
            raise InvalidInputError(f"The variable {variable} cannot be given that value.")

    def store(tx: Transaction) -> WorkspaceInfo:
        workspace = managing.existing(tx, name)
        after = _changed(services.process_state.homes.credentials(workspace), body)
        sealed = services.world.vault.seal(after) if after != Credentials() else None
        workspaces.put(tx, workspace := replace(workspace, sealed_credentials=sealed))
        return _renewed(services, tx, workspace)

    return await services.world.database.run(store)


def _changed(before: Credentials, change: CredentialsChange) -> Credentials:
    gone = {each.removeprefix("~/") for each in change.remove}
    if unknown := gone - {*before.variables, *before.files}:
        raise NotFoundError(f"The workspace has no variable or file {min(unknown)}.")
    files = {path: content for path, content in before.files.items() if path not in gone} | change.add.files
    if folder := next((path for path in files if any(other.startswith(f"{path}/") for other in files)), None):
        raise InvalidInputError(f"{folder} cannot be both a file and a folder.")
    kept = {name: value for name, value in before.variables.items() if name not in gone}
    return Credentials(variables=kept | change.add.variables, files=files)


def _renewed(services: Services, tx: Transaction, workspace: Workspace) -> WorkspaceInfo:
    variables = services.process_state.homes.variables(workspace)
    credentials.renew_workspace(tx, services.world.vault, workspace.name, variables)
    return _info(services, tx, workspace)


def _info(services: Services, tx: Transaction, workspace: Workspace) -> WorkspaceInfo:
    held = services.process_state.homes.credentials(workspace)
    names = [*sorted(held.variables), *(f"~/{path}" for path in sorted(held.files))]
    return managing.info(tx, workspace, services.process_state.settings.last_good(), names)
