"""Turns a task into a cluster's next job."""

import datetime
import hashlib
import hmac

import msgspec

from anysky.agent.protocol.messages import HookSettings, JobOrder, with_aliases
from anysky.api.buckets import BucketMount
from anysky.api.calls import ExecWish, Upload
from anysky.api.plans import Offer
from anysky.api.statuses import ClusterStatus, JobStatus
from anysky.control import outcomes
from anysky.control.volumes import claims
from anysky.control.world import World
from anysky.errors import ClusterNotUpError, ResourcesMismatchError
from anysky.nodes.keys import ClusterKeys
from anysky.planner.fit import fitting_alternative, shortfall
from anysky.providers.contract import Account
from anysky.spec.containers import container_image
from anysky.spec.fittings import Fittings, registry_login
from anysky.spec.resources import DEFAULT_DISK_GB
from anysky.spec.task import TaskSpec
from anysky.state import buckets, clusters, events, jobs, task_files
from anysky.state.database import Transaction
from anysky.state.rows import UNKNOWN_JOB_ID, Cluster, Job


def check_fit(task: TaskSpec, cluster: Cluster, offer: Offer) -> None:
    claims.check_mounted(task, cluster)
    if lack := shortfall(task, offer, cluster.num_nodes) or _other_disk(task, cluster, offer):
        raise ResourcesMismatchError(
            f"The task does not fit cluster {cluster.name}: {lack}.",
            f"Ask for less, use another cluster name, or first run `anysky down {cluster.name}`.",
        )


def _other_disk(task: TaskSpec, cluster: Cluster, offer: Offer) -> str | None:
    asked, has = fitting_alternative(task, offer), cluster.resources[offer.alternative]
    if asked is not None and asked.image_id and asked.image_id != has.image_id:
        return "the cluster was made from another image"
    if asked is not None and asked.docker_image not in (None, has.docker_image):
        return f"the cluster does not run the image {asked.docker_image}"
    if asked is not None and offer.instance_type and has.disk_size < asked.disk_size != DEFAULT_DISK_GB:
        return f"the cluster's disk has {has.disk_size} GB, and the task needs {asked.disk_size}"
    return None


def fittings_of(wish: ExecWish) -> Fittings:
    copies: list[Upload | BucketMount] = [
        *wish.uploads,
        *(each for each in wish.buckets if each.mode == "COPY"),
    ]
    return Fittings(
        registry=registry_login(wish.task),
        folders=tuple(each.target for each in copies if each.target.startswith("/") and not each.is_one_file),
        fuse_folders=tuple(each.target for each in wish.buckets if each.mode != "COPY"),
    )


def hooks_of(task: TaskSpec) -> list[HookSettings]:
    envs = {**task.envs, **task.secrets}
    return [{"run": h.run, "events": list(h.events), "timeout": h.timeout, "envs": envs} for h in task.hooks]


def _environment(world: World, cluster: Cluster, account: Account, offer: Offer) -> dict[str, str] | None:
    if container_image(cluster.resources[offer.alternative], offer.region):
        return None  # the image's
    return world.providers.open(offer.cloud, account).task_environment()


def add_job(
    tx: Transaction,
    world: World,
    cluster: Cluster,
    wish: ExecWish,
    account: Account,
    offer: Offer | None,
    *,
    with_setup: bool,
    fast: bool = False,
    is_withheld: bool = False,
    port: int | None = None,
) -> tuple[Cluster, list[int]]:
    """With no `offer` the cluster is being made for this task, which then gets all of its cards."""
    task, job_id = wish.task, cluster.last_job_id + 1
    buckets.attach(tx, cluster, wish.buckets)
    setup = task.setup if with_setup else None
    digest = _setup_digest(world, cluster, wish) if setup else None
    if fast and digest and _has_had_setup(tx, cluster, digest):
        events.record(
            tx, cluster.id, "done", "Skipping setup: nothing that it depends on has changed", job_id
        )
        setup = digest = None
    if not (setup or task.run or wish.uploads or wish.buckets or task.volumes):
        return cluster, []
    if cluster.last_job_id == UNKNOWN_JOB_ID:
        problem = f"Cluster {cluster.name} was adopted, and has not yet said which jobs it has."
        raise ClusterNotUpError(problem, f"Run `anysky start {cluster.name}` first.")
    spec = fitting_alternative(task, offer) if offer else task.resources[0]
    assert spec is not None
    count: float | None = spec.accelerators.count if spec.accelerators else 0
    if offer is None or (with_setup and spec.instance_type and not spec.accelerators):
        count = None
    stamp = datetime.datetime.fromtimestamp(tx.now).strftime("%Y-%m-%d-%H-%M-%S-%f")
    own = {"TASK_ID": f"sky-{stamp}_{cluster.name}_{job_id}", "USER": wish.caller.user}
    order: JobOrder = {
        "id": job_id,
        "setup": setup,
        "run": task.run,
        "num_nodes": task.num_nodes,
        "accelerators": count,
        "envs": {**with_aliases(own), **task.envs, **task.secrets},
        "environment": _environment(world, cluster, account, offer) if offer else None,
        "strict": account.config.get("shell.strict"),
        "max_duration": task.max_duration,
        "lost_node_timeout": account.config.get("provision.lost_node_timeout"),
        "port": port,
        "secret_files": task.secret_files,
    }
    job = Job(
        cluster_id=cluster.id,
        id=job_id,
        name=task.name,
        owner=wish.caller.user,
        resources=f"{task.num_nodes}x[{spec.accelerators or 'CPU'}]",
        uploads=wish.uploads,
        buckets=wish.buckets,
        sealed_order=world.vault.seal(order),
        setup_digest=digest,
        is_withheld=is_withheld,
        shipped=0 if account.config.get("logs.store") else None,
        submitted_at=tx.now,
    )
    if cluster.status == ClusterStatus.INIT and cluster.up_generation == cluster.generation:
        waiting = f"{outcomes.sentence(cluster.reason or '')}. {outcomes.stored_for_later(cluster, job_id)}"
        events.record(tx, cluster.id, "warning", waiting, job_id)
    jobs.add(tx, job, f"was submitted by {job.owner}")
    if cluster.keeper is None:
        task_files.add(tx, world.vault, f"{cluster.id}/{job_id}", [task])
    return clusters.change(tx, cluster, None, last_job_id=job_id), [job_id]


def _setup_digest(world: World, cluster: Cluster, wish: ExecWish) -> str:
    """Keyed, since secrets go into it. A restart counts as a change: it ends the daemons that setup began."""
    task = wish.task
    inputs = msgspec.json.encode(
        [
            task.setup,
            task.envs,
            task.secrets,
            task.secret_files,
            wish.uploads,
            wish.buckets,
            cluster.generation,
        ],
        order="sorted",
    )
    key = world.vault.unseal(cluster.sealed_keys, ClusterKeys).ssh_private.encode()
    return hmac.new(key, inputs, hashlib.sha256).hexdigest()


def _has_had_setup(tx: Transaction, cluster: Cluster, digest: str) -> bool:
    last = jobs.latest_with_setup(tx, cluster.id)
    if last is None or last.setup_digest != digest:
        return False
    return last.status in (JobStatus.RUNNING, JobStatus.SUCCEEDED) or (
        last.status == JobStatus.FAILED and last.exit_code is not None
    )
