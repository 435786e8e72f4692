"""Stored rows as clients see them."""

import itertools

from anysky.api.plans import Offer
from anysky.api.records import ClusterInfo, JobInfo, RequestInfo
from anysky.spec.ports import each_port
from anysky.state import clusters, usage
from anysky.state.database import Transaction
from anysky.state.rows import IN_USE, Cluster, Group, Job, Request

_MAX_ENDPOINTS = 1000
_FEW = 500  # so many clusters are looked up by id; for more, all are read


def present_offer(cluster: Cluster, group: Group | None) -> Offer | None:
    """What the cluster runs on, or is trying for."""
    if group is not None:
        return group.offer
    search = cluster.search
    return search.offers[min(search.position, len(search.offers) - 1)] if search else None


def cluster_info(tx: Transaction, cluster: Cluster) -> ClusterInfo:
    spans = [span for span in usage.spans_of(tx, cluster.id) if span.ended_at is None]
    return _cluster_info(cluster, clusters.groups_of(tx, cluster.id), spans)


def _cluster_info(cluster: Cluster, groups: list[Group], spans: list[usage.Span]) -> ClusterInfo:
    in_use = next((group for group in groups if group.state in IN_USE), None)
    group = in_use or next((group for group in reversed(groups) if group.state == "deleting"), None)
    offer = present_offer(cluster, group)
    addresses = (
        [node.address for node in group.nodes if node.address and node.state == "running"] if group else []
    )
    ports = _ports(cluster.resources[offer.alternative].ports) if offer and addresses else []
    mapped = group.nodes[0].endpoints if group and addresses else None
    minutes = cluster.autostop.idle_seconds / 60 if cluster.autostop else -1
    return ClusterInfo(
        name=cluster.name,
        status=cluster.status,
        reason=cluster.reason or _leftovers(groups),
        cluster_hash=cluster.id,
        cloud=offer.cloud if offer else None,
        region=offer.region if offer else None,
        zone=offer.zone if offer else None,
        nodes=cluster.num_nodes,
        instance_type=offer.instance_type if offer else None,
        accelerators=offer.accelerators if offer else None,
        cpus=offer.cpus if offer else None,
        memory=offer.memory_gb if offer else None,
        use_spot=bool(offer and offer.use_spot),
        resources_str=resources_text(offer, cluster.num_nodes),
        hourly_cost=round(sum(span.node_rate for span in spans), 6),
        disk_hourly_cost=round(sum(span.disk_rate for span in spans), 6),
        autostop=int(minutes) if minutes == int(minutes) else minutes,
        to_down=bool(cluster.autostop and cluster.autostop.down),
        down_after=cluster.down_after,
        max_cost=cluster.allowance.max_cost if cluster.allowance else None,
        head_ip=addresses[0] if addresses else None,
        node_ips=addresses,
        endpoints={port: f"{addresses[0]}:{port}" for port in ports} if mapped is None else mapped,
        launched_at=int(cluster.launched_at),
        last_use=cluster.last_use,
        user_name=cluster.owner,
        workspace=cluster.workspace,
    )


def cluster_infos(tx: Transaction, chosen: list[Cluster]) -> list[ClusterInfo]:
    groups: dict[str, list[Group]] = {}
    ids, are_few = [each.id for each in chosen], len(chosen) <= _FEW
    for group in clusters.groups_of_all(tx, ids) if are_few else clusters.groups_in(tx, *IN_USE, "deleting"):
        groups.setdefault(group.cluster_id, []).append(group)
    spans: dict[str, list[usage.Span]] = {}
    for span in usage.open_spans_of(tx, ids) if are_few else usage.open_spans(tx):
        spans.setdefault(span.cluster_id, []).append(span)
    return [_cluster_info(each, groups.get(each.id, []), spans.get(each.id, [])) for each in chosen]


def job_info(job: Job) -> JobInfo:
    return JobInfo(
        job_id=job.id,
        job_name=job.name,
        status=job.status,
        exit_code=job.exit_code,
        reason=job.reason,
        username=job.owner,
        resources=job.resources,
        submitted_at=job.submitted_at,
        start_at=job.started_at,
        end_at=job.ended_at,
    )


def request_info(request: Request) -> RequestInfo:
    return RequestInfo(
        request_id=request.id,
        name=request.name,
        status=request.status,
        user_name=request.owner,
        cluster_name=request.cluster_name,
        cluster_hash=request.cluster_id,
        job_id=request.job_ids[0] if request.job_ids else None,
        created_at=request.created_at,
        finished_at=request.finished_at,
        error=request.error,
    )


def _leftovers(groups: list[Group]) -> str | None:
    places = [group.offer.infra for group in groups if group.state == "deleting"]
    return f"still deleting what a failed try left on {', '.join(places)}" if places else None


def _ports(ranges: tuple[str, ...]) -> list[int]:
    return list(itertools.islice(each_port(ranges), _MAX_ENDPOINTS))


def resources_text(offer: Offer | None, num_nodes: int) -> str:
    if offer is None:
        return f"{num_nodes}x"
    size = offer.instance_type or (f"{offer.cpus:g} vCPUs" if offer.cpus else "")
    details = ", ".join(filter(None, (size, offer.accelerator_label, "spot" * offer.use_spot)))
    return f"{num_nodes}x ({details})"
