"""Managed jobs, where SkyPilot's users look for them."""

from anysky.api.managed import ManagedJobStatus
from anysky.client.sdk.jobs import cancel, dashboard, download_logs, launch, queue, queue_v2, tail_logs, wait
from anysky.client.sdk.pools import pool_apply, pool_down, pool_status, pool_sync_down_logs, pool_tail_logs

__all__ = [
    "ManagedJobStatus",
    "cancel",
    "dashboard",
    "download_logs",
    "launch",
    "pool_apply",
    "pool_down",
    "pool_status",
    "pool_sync_down_logs",
    "pool_tail_logs",
    "queue",
    "queue_v2",
    "tail_logs",
    "wait",
]
