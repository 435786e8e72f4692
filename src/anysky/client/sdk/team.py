"""The SDK's calls about a team's server."""

import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from anysky.api.team import Identity
from anysky.client.calls import diagnosing, signing_in, team
from anysky.client.sdk.results import RequestId
from anysky.client.transport.endpoint import workspace_of_call


def api_login(
    endpoint: str | None = None,
    relogin: bool = False,
    service_account_token: str | None = None,
    no_browser: bool = False,
) -> None:
    """Signs in to a team's server: with the token, a name and password in the URL, or else a browser."""
    remote, password = signing_in.target(endpoint)
    token = service_account_token or (password and signing_in.with_password(remote, password))
    token = token or (None if relogin or not signing_in.is_signed_in(remote) else remote.token)
    ask = (lambda: input("Code: ")) if no_browser else None
    signing_in.keep(
        remote, token or signing_in.in_browser(remote, lambda text: print(text, file=sys.stderr), ask)
    )


def api_logout() -> None:
    """Signs out, so that calls go to the server on this computer again."""
    signing_in.sign_out()


def set_preferred_workspace(preferred: str | None) -> None:
    """Sets this user's workspace for when nothing else names one. None clears it."""
    team.use_workspace(preferred)


def get_user_workspace(requested: str | None = None) -> Identity:
    """Who the caller is, and in which workspace. Raises for a `requested` one that they may not enter."""
    before = workspace_of_call.set(requested)
    try:
        return team.identity()
    finally:
        workspace_of_call.reset(before)


def create_debug_dump(
    request_ids: Sequence[str] | None = None,
    cluster_names: Sequence[str] | None = None,
    managed_job_ids: Sequence[int] | None = None,
    recent_minutes: float | None = None,
) -> RequestId[Path]:
    """Writes records and events to a zip file on this computer, and resolves to its path."""
    file = Path(tempfile.mkdtemp(prefix="anysky-"), "anysky-debug.zip")
    named = (request_ids or (), cluster_names or (), managed_job_ids or ())
    return RequestId._resolved(diagnosing.write_dump(str(file), *named, recent_minutes))


def download_debug_dump(dump_filename: str | Path, local_path: str | None = None) -> str:
    """Moves a file from `create_debug_dump`, by default to the current folder."""
    return str(shutil.move(dump_filename, local_path or Path(dump_filename).name))
