"""A task's `service` and `pool`."""

import re
from typing import Any

from anysky.errors import InvalidInputError
from anysky.spec.accelerators import parse_accelerator
from anysky.spec.formats.values import SECONDS, WORD
from anysky.spec.problems import quoted
from anysky.spec.records import Faults, Field, Record
from anysky.spec.service import MAX_REPLICAS, POLICIES
from anysky.spec.shapes import (
    ANY_MAP,
    BOOL,
    TEXT,
    Either,
    MapOf,
    Shorthand,
    choice,
    integer,
    number,
    one_or_many,
    spelled,
)


def _check_url_path(path: str) -> None:
    if not path.startswith("/"):
        raise InvalidInputError(f"{quoted(path)} does not start with /.", "Write a path such as /health.")


def _check_api_key(key: str) -> None:
    if not re.fullmatch("[!-~]{8,512}", key):
        raise InvalidInputError("An API key has 8 to 512 ASCII characters, and no spaces.")


def _check_header(name: str) -> None:
    if not re.fullmatch("[A-Za-z0-9_-]{1,100}", name):
        raise InvalidInputError(f"{quoted(name)} is not a header's name.", "Write one such as X-Session-Id.")


def _replica_rule(policy: dict[str, Any]) -> Faults:
    least = policy["min_replicas"]
    most = policy.get("max_replicas", least)
    targets = [key for key in ("target_qps_per_replica", "target_in_flight_per_replica") if key in policy]
    for key in targets:
        values = policy[key].values() if isinstance(policy[key], dict) else [policy[key]]
        if not values or not all(values):
            yield (key,), "It must be more than 0."
    if most < least:
        yield ("max_replicas",), f"{most} is less than min_replicas ({least})."
    elif most > least and not targets:
        hint = "Add one, or remove `max_replicas`."
        yield (
            ("max_replicas",),
            f"Scaling needs `target_qps_per_replica` or `target_in_flight_per_replica`. {hint}",
        )
    elif targets and "max_replicas" not in policy:
        yield (targets[0],), "Scaling needs `max_replicas`. Add it."


def _pool_rule(pool: dict[str, Any]) -> Faults:
    least = pool.get("min_workers", pool.get("workers", 1))
    if pool.get("max_workers", least) < least:
        yield ("max_workers",), f"{pool['max_workers']} is less than the pool's least size ({least})."


_URL_PATH = spelled(_check_url_path, "/health")
_PROBE = Record(
    {
        "path": Field(_URL_PATH, "The path to ask, such as /health.", required=True),
        "initial_delay_seconds": Field(
            SECONDS, "How long after `run` begins a replica may take to get ready. Default: 1200."
        ),
        "timeout_seconds": Field(SECONDS, "How long one probe may take. Default: 15."),
        "endpoint_probe_interval_seconds": Field(SECONDS, "The time between probes. Default: 10."),
        "consecutive_failure_threshold_timeout": Field(
            SECONDS, "Replace a replica whose probes have failed for this long. Default: 180."
        ),
        "post_data": Field(
            Either(TEXT, ANY_MAP), "Probe by POST, with this JSON. It may name secrets, as `$TOKEN`."
        ),
        "headers": Field(MapOf(TEXT), "Headers for the probe. They may name secrets too."),
    }
)
_DELAYS = {
    "upscale_delay_seconds": Field(
        SECONDS, "Scale up once the load has called for it this long. Default: 300."
    ),
    "downscale_delay_seconds": Field(
        SECONDS, "Scale down once the load has allowed it this long. Default: 1200."
    ),
}
_COUNT = integer(0, MAX_REPLICAS)
_REPLICA_POLICY = Record(
    {
        "min_replicas": Field(_COUNT, "The fewest replicas to keep.", required=True),
        "max_replicas": Field(_COUNT, "The most replicas. Default: min_replicas."),
        "target_qps_per_replica": Field(
            Either(number(), MapOf(number(), key=parse_accelerator)),
            "Requests a second for each replica, over the last minute. It may be given by accelerator, as "
            "`{A100: 10, 'H100:8': 200}`, where `A100` is per GPU and one not listed counts as the lowest.",
        ),
        "target_in_flight_per_replica": Field(
            number(),
            "Requests in progress or waiting for each replica, on average. "
            "With both targets, the one that needs more replicas holds.",
        ),
        **_DELAYS,
        "num_overprovision": Field(_COUNT, "Spare replicas, which cover a preemption. Default: 0."),
        "base_ondemand_fallback_replicas": Field(
            _COUNT, "In a spot service, this many replicas are always on demand. Default: 0."
        ),
        "dynamic_ondemand_fallback": Field(
            BOOL,
            "Run an on-demand replica for each spot one that finds no capacity, until that is ready. "
            "Default: false.",
        ),
        "spot_placer": Field(choice("dynamic_fallback"), "Changes nothing: spot replicas are always spread."),
    },
    rule=_replica_rule,
)

_RATE_LIMIT = Record(
    {
        "requests_per_second": Field(
            number(), "For each API key, or with no keys for each client address.", required=True
        ),
        "burst": Field(integer(1), "The most requests in a burst. Default: one second's worth."),
    },
    rule=lambda limit: (
        [] if limit["requests_per_second"] else [(("requests_per_second",), "It must be more than 0.")]
    ),
)
_BALANCER = Record(
    {
        "stream_timeout_seconds": Field(
            SECONDS, "How long a replica may be silent, before or within a response. Default: 120."
        ),
        "max_requests_per_replica": Field(
            integer(1), "The most requests at once. Others wait in the queue. Default: no limit."
        ),
        "max_queued_requests": Field(
            integer(0), "The queue's length. Further requests get a 503. Default: 1000."
        ),
        "queue_timeout_seconds": Field(
            SECONDS,
            "How long a request may wait. Default: 60, or with no replica ready the probe's initial delay.",
        ),
        "drain_timeout_seconds": Field(
            SECONDS, "How long a replica that is being removed may finish its requests. Default: 600."
        ),
        "affinity_header": Field(
            spelled(_check_header, "X-Session-Id"),
            "The header that names a session, for `session_affinity`. Default: X-Session-Id.",
        ),
        "rate_limit": Field(_RATE_LIMIT, "Answer requests over this rate with a 429. Default: no limit."),
    }
)
_TLS = Record(
    {
        "keyfile": Field(WORD, "The private key, as PEM with no passphrase.", required=True),
        "certfile": Field(WORD, "The certificate chain, as PEM.", required=True),
    }
)

SERVICE = Record(
    {
        "readiness_probe": Field(
            Either(Shorthand(_URL_PATH, lambda path: {"path": path}), _PROBE),
            "A path, or a map. A replica is ready while it answers there with a 2xx status. Default: /.",
        ),
        "replicas": Field(_COUNT, "A fixed number of replicas. Default: 1."),
        "replica_policy": Field(_REPLICA_POLICY, "A number of replicas that follows the load."),
        "ports": Field(
            integer(1, 65535), "The port that replicas listen on. Default: the one port in `resources.ports`."
        ),
        "load_balancing_policy": Field(choice(*POLICIES), "How a replica is chosen. Default: least_load."),
        "load_balancer": Field(_BALANCER, "Time-outs and limits of the gateway."),
        "api_keys": Field(
            one_or_many(spelled(_check_api_key, "$API_KEY")), "A request must carry one of these."
        ),
        "tls": Field(_TLS, "Serve HTTPS. The files are read at `serve up` and `serve update`."),
    },
    apart=[("replicas", "replica_policy")],
)

POOL = Record(
    {
        "workers": Field(integer(0), "A fixed number of workers. Default: 1."),
        "min_workers": Field(
            integer(0), "The fewest workers. With 0, one starts as soon as a job waits. Default: 1."
        ),
        "max_workers": Field(integer(1), "The most workers. Default: min_workers."),
        "queue_length_threshold": Field(
            integer(1), "Each waiting job over this number adds a worker. Default: 1."
        ),
        **_DELAYS,
    },
    rule=_pool_rule,
)
