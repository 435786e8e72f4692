"""A debug dump. It is made of what listings show, and then searched for secrets all the same."""

import contextlib
import platform
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from anysky.api import protocol
from anysky.api.caller_variables import caller_variables
from anysky.api.calls import DumpCall
from anysky.api.managed import JobsQuery
from anysky.control import views
from anysky.control.guards import no_such_cluster
from anysky.control.managed.streams import tasks_of
from anysky.control.managed.views import job_infos
from anysky.control.monitoring import history
from anysky.errors import NotFoundError
from anysky.server.assembly import Services
from anysky.spec.config import Config
from anysky.spec.hiding import SECRET_NAME, scrubbed
from anysky.spec.text import HIDDEN
from anysky.state import clusters, jobs, leases, requests
from anysky.state.database import Transaction
from anysky.state.managed_rows import key_of
from anysky.state.team import secrets, workspaces
from anysky.version import __version__

_LOG_BYTES = 2 * 1024 * 1024
_MOST_OF_A_KIND = 500
_SHORTEST_SECRET = 8
_SECRET_NAME = re.compile(f"{SECRET_NAME.pattern}|^env$|command|runcmd", re.I)


async def gather(services: Services, call: DumpCall) -> dict[str, Any]:
    process_state, database = services.process_state, services.world.database
    files = await database.view(lambda tx: dict(_records(tx, call)))
    about = {"version": __version__, "python": platform.python_version(), "system": platform.platform()}
    about |= {"is_team": process_state.is_team, "database": "postgresql" if database.is_shared else "sqlite"}  # type: ignore[dict-item]
    files["server.json"] = {**about, **process_state.capacity._asdict()}
    if services.visitor.role == "admin":
        files["config.json"] = _without_secrets(process_state.settings.last_good())
        files["servers.json"] = await database.view(leases.living_servers)
        with contextlib.suppress(OSError), open(process_state.home / protocol.SERVER_LOG, "rb") as log:
            log.seek(max(0, log.seek(0, 2) - _LOG_BYTES))
            files["server.log"] = log.read().decode(errors="replace")
    known = await database.view(lambda tx: set(_known_secrets(services, tx, call)))
    cleaned: dict[str, Any] = scrubbed(msgspec.to_builtins(files), known)
    return cleaned


def _records(tx: Transaction, call: DumpCall) -> Iterator[tuple[str, object]]:
    names, job_ids, asked = list(call.cluster_names), list(call.job_ids), []
    for prefix in call.request_ids:
        if not (found := requests.search(tx, [prefix], running_only=False, cluster=None, limit=10)):
            raise NotFoundError(
                f"There is no request {prefix}.", "`anysky api status -a` lists the recent ones."
            )
        asked += found
    if call.recent_minutes is not None:
        since = tx.now - 60 * call.recent_minutes
        recent = requests.search(tx, [], running_only=False, cluster=None, limit=_MOST_OF_A_KIND)
        asked += [each for each in recent if (each.finished_at or tx.now) >= since]
        latest = job_infos(tx, JobsQuery(limit=_MOST_OF_A_KIND, all_users=True))
        job_ids += [each.job_id for each in latest if (each.end_at or tx.now) >= since]
    for request in asked:
        yield f"requests/{request.id}.json", views.request_info(request)
        names += [request.cluster_id] if clusters.find_even_if_ended(tx, request.cluster_id) else []
    for job_id in dict.fromkeys(job_ids):
        tasks = tasks_of(tx, job_id, None)
        yield (
            f"jobs/{job_id}.json",
            {"tasks": tasks, "events": history.history(tx, key_of(job_id), None, None)},
        )
        names += [attempt.cluster_hash for task in tasks for attempt in task.attempts]
    for name in dict.fromkeys(names):
        if (cluster := clusters.find_even_if_ended(tx, name)) is None:
            raise no_such_cluster(tx, name)
        yield (
            f"clusters/{cluster.name}-{cluster.id[:8]}.json",
            {
                "cluster": views.cluster_info(tx, cluster),
                "holder": leases.holder_of(tx, cluster.id),
                "groups": [
                    {"name": g.name, "state": g.state, "nodes": g.nodes}
                    for g in clusters.groups_of(tx, cluster.id)
                ],
                "jobs": [
                    views.job_info(each) for each in jobs.newest_first(tx, cluster.id)[:_MOST_OF_A_KIND]
                ],
                "events": history.history(tx, cluster.id, None, None),
            },
        )


def _known_secrets(services: Services, tx: Transaction, call: DumpCall) -> Iterator[str]:
    homes, vault, visitor = services.process_state.homes, services.world.vault, services.visitor
    sets = [call.caller.variables, caller_variables(homes.own_variables)]
    sets += (homes.credentials(each).variables for each in workspaces.every(tx).values())
    values = [value for variables in sets for name, value in variables.items() if _SECRET_NAME.search(name)]
    for workspace in visitor.workspaces:
        values += (
            vault.unseal(each.sealed_value, str) for each in secrets.readable_by(tx, workspace, visitor.name)
        )
    return (value for value in values if len(value) >= _SHORTEST_SECRET)


def _without_secrets(config: Config) -> Any:
    def hidden(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: HIDDEN if _SECRET_NAME.search(key) else hidden(each) for key, each in value.items()}
        return [hidden(each) for each in value] if isinstance(value, list) else value

    return hidden(config.without("db", "admin_policy", "docker.run_options").data)
