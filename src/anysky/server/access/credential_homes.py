"""The credentials of workspaces, as drivers want them: variables, and files below a HOME."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from anysky.api.caller_variables import SHARES_SERVER, TENANT
from anysky.api.team import Credentials
from anysky.errors import InvalidInputError
from anysky.spec.workspaces import account_variables
from anysky.state.team.workspaces import Workspace
from anysky.state.vault import Vault
from anysky.whole_files import write_whole

# Of the server's own variables, those that give no access to anything.
_HARMLESS = (
    *("PATH", "LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE", "ANYSKY_CATALOG_DIR", "ANYSKY_OFFLINE"),
    *("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"),
)


def check_file_path(path: str) -> None:
    steps = path.split("/")
    if not path.isprintable() or "\\" in path or len(path) > 200 or {"", ".", ".."} & set(steps):
        hint = "Give one below the workspace's home, such as .kube/config."
        raise InvalidInputError(f"{path[:80]!r} cannot be the path of a file of credentials.", hint)


class Homes:
    """Each server writes the files out for itself, so all must have the same state folder."""

    def __init__(self, state_folder: Path, vault: Vault, own_variables: Mapping[str, str]) -> None:
        self._root = state_folder / "workspaces"
        self._vault = vault
        self.own_variables = dict(own_variables)
        self._written: dict[str, tuple[bytes | None, Credentials]] = {}

    def credentials(self, workspace: Workspace) -> Credentials:
        sealed = workspace.sealed_credentials
        return self._vault.unseal(sealed, Credentials) if sealed else Credentials()

    def variables(self, workspace: Workspace) -> dict[str, str]:
        home = str(self._root / workspace.name)
        if workspace.settings.get("server_credentials"):
            base = {**self.own_variables, SHARES_SERVER: "1"}
        else:
            base = {name: value for name, value in self.own_variables.items() if name in _HARMLESS}
            base |= {"HOME": home, "AWS_EC2_METADATA_DISABLED": "true"}
        given = {
            name: home + value[1:] if value.startswith("~/") else value
            for name, value in self.credentials(workspace).variables.items()
        }
        return base | given | account_variables(workspace.settings) | {TENANT: workspace.name}

    def write_out(self, workspace: Workspace) -> None:
        known = self._written.get(workspace.name)
        if known is not None and known[0] == workspace.sealed_credentials:
            return
        home, files = self._root / workspace.name, (credentials := self.credentials(workspace)).files
        if known is None or known[1].files.keys() - files.keys():
            shutil.rmtree(home, ignore_errors=True)
        for path, content in files.items():
            target = home.joinpath(*PurePosixPath(path).parts)
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(target, content, 0o600)
        self._written[workspace.name] = workspace.sealed_credentials, credentials

    def write_all(self, known: Mapping[str, Workspace]) -> None:
        for workspace in known.values():
            self.write_out(workspace)
        with contextlib.suppress(FileNotFoundError):
            for name in set(os.listdir(self._root)) - known.keys():
                shutil.rmtree(self._root / name, ignore_errors=True)
                self._written.pop(name, None)
