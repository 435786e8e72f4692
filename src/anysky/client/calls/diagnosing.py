"""How busy nodes are, and debug dumps."""

import os
import platform
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from anysky.api.calls import DumpCall, StatusCall
from anysky.api.readings import NodeReading
from anysky.client.transport import endpoint
from anysky.client.transport.connection import caller_without_config, path, post
from anysky.errors import InvalidInputError
from anysky.version import __version__

_USUAL_MINUTES = 60


def readings(names: Sequence[str], all_users: bool) -> list[NodeReading]:
    call = StatusCall(caller=caller_without_config(), names=list(names), all_users=all_users)
    return post(path("readings"), call, list[NodeReading])


def write_dump(
    file: str | None,
    requests: Sequence[str],
    clusters: Sequence[str],
    jobs: Sequence[int],
    minutes: float | None,
) -> Path:
    """With nothing named, of the last hour."""
    target = Path(os.path.expanduser(file or f"anysky-debug-{time.strftime('%Y%m%d-%H%M%S')}.zip"))
    if target.exists():
        raise InvalidInputError(f"{target} exists.", "Name a new file.")
    call = DumpCall(
        caller=caller_without_config(),
        request_ids=list(requests),
        cluster_names=list(clusters),
        job_ids=list(jobs),
        recent_minutes=minutes if requests or clusters or jobs or minutes is not None else _USUAL_MINUTES,
    )
    files = post(path("debug-dump"), call, dict[str, Any])
    files["client.json"] = {
        "version": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
    }
    files["client.json"]["is_remote"] = endpoint.remote() is not None
    target.touch(mode=0o600, exist_ok=False)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            is_text = isinstance(content, str)
            archive.writestr(name, content if is_text else msgspec.json.format(msgspec.json.encode(content)))
    return target
