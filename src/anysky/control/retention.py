"""Deletes what has been kept long enough: requests, logs, events, the audit log, unused uploads."""

from anysky.control.world import World
from anysky.spec.config import Config
from anysky.state import clusters, events, jobs, managed, pools, requests, samples, services, task_files
from anysky.state.database import Transaction
from anysky.state.team import audit

_HOUR = 3600.0
_REQUEST_HOURS = 24
_LOG_HOURS = 30 * 24
_EVENT_HOURS = 90 * 24
_AUDIT_HOURS = 400 * 24
_UPLOAD_HOURS = 3 * 24
_SAMPLE_HOURS = 3 * 24


async def tidy(world: World, config: Config) -> None:
    """A negative retention keeps things for ever."""
    now, database = world.now(), world.database
    if (hours := config.get("api_server.requests_retention_hours", _REQUEST_HOURS)) >= 0:
        await database.run(lambda tx: requests.forget_finished_before(tx, now - max(hours * _HOUR, 60)))
    if (log_hours := config.get("api_server.logs_retention_hours", _LOG_HOURS)) >= 0:
        expired = await database.run(lambda tx: clusters.ended_before(tx, now - log_hours * _HOUR))
        logs = await world.blobs.written_at("logs")
        await world.blobs.delete([key for key in logs if key.split("/")[1] in expired])
    if (event_hours := config.get("api_server.cluster_event_retention_hours", _EVENT_HOURS)) >= 0:
        ended = now - event_hours * _HOUR
        await database.run(lambda tx: events.forget_those_of_what_ended_before(tx, ended))
        await database.run(lambda tx: task_files.forget_those_of_what_ended_before(tx, ended))
    await database.run(lambda tx: samples.forget_before(tx, now - _SAMPLE_HOURS * _HOUR))
    if (audit_hours := config.get("api_server.audit_retention_hours", _AUDIT_HOURS)) >= 0:
        await database.run(lambda tx: audit.forget_before(tx, now - audit_hours * _HOUR))
    awaited = await database.run(_trees_needed)
    await world.uploads.sweep(keep=awaited, unused_since=now - _UPLOAD_HOURS * _HOUR)


def _trees_needed(tx: Transaction) -> set[str]:
    of_pools = {tree for pool in pools.living(tx) for tree in pool.trees}
    of_services = {tree for version in services.every_version(tx) for tree in version.trees}
    return jobs.trees_awaiting_delivery(tx) | managed.trees_in_use(tx) | of_pools | of_services
