"""Stores the wish for a new cluster: a user's own, or one that a managed job, a pool or a service keeps."""

from msgspec.structs import replace

from anysky.api.calls import LaunchWish
from anysky.api.plans import Offer
from anysky.api.statuses import ClusterStatus
from anysky.control.clusters import job_submission
from anysky.control.machines import storable_config
from anysky.control.money import deadlines
from anysky.control.money.budget import Demand
from anysky.control.volumes import claims
from anysky.control.world import World
from anysky.providers.contract import Account
from anysky.spec.config import Config
from anysky.spec.resources import Autostop
from anysky.state import clusters
from anysky.state.database import Transaction
from anysky.state.managed_rows import Blueprint
from anysky.state.rows import Cluster, Search


def found_cluster(
    tx: Transaction,
    world: World,
    name: str,
    wish: LaunchWish,
    account: Account,
    offers: list[Offer],
    *,
    autostop: Autostop | None,
    keeper: str | None = None,
) -> Cluster:
    """It has no job yet. The caller wakes its reconciler after the commit."""
    task, vault = wish.task, world.vault
    cluster = Cluster(
        id=world.token(32),
        name=name,
        live_name=name,
        owner=wish.caller.user,
        workspace=wish.caller.workspace,
        keeper=keeper,
        status=ClusterStatus.INIT,
        reason="looking for a place",
        num_nodes=task.num_nodes,
        resources=task.resources,
        config=storable_config(account),
        search=Search(offers),
        retry_until_up=wish.retry_until_up,
        autostop=autostop,
        down_after=autostop.down_after if autostop else None,
        allowance=None if task.max_cost is None else deadlines.allowance_from_now(tx, None, task.max_cost),
        volumes=claims.claim(tx, task, wish.caller.workspace, may_wait=keeper is not None),
        sealed_hooks=vault.seal(job_submission.hooks_of(task)),
        sealed_fittings=vault.seal(job_submission.fittings_of(wish)),
        sealed_keys=vault.seal(world.new_keys()),
        sealed_variables=vault.seal(wish.caller.variables),
        last_use="anysky launch",
        launched_at=tx.now,
    )
    clusters.add(tx, cluster, ("note", f"{keeper or wish.caller.user} asked for cluster {name}"))
    return cluster


def found_kept_cluster(
    tx: Transaction,
    world: World,
    name: str,
    blueprint: Blueprint,
    offers: list[Offer],
    *,
    keeper: str,
    variables: dict[str, str] | None = None,
    port: int | None = None,
) -> Cluster:
    """A pool's worker or a service's replica, with its first job. It looks for a place until it has one."""
    asked = blueprint.tasks[0]
    account = Account(blueprint.variables, Config(asked.config))
    wish = LaunchWish(
        caller=blueprint.caller,
        request_id="",
        task=replace(asked.task, envs=asked.task.envs | (variables or {})),
        uploads=asked.uploads,
        buckets=asked.buckets,
        retry_until_up=True,
    )
    name = unused_name(tx, world, name)
    cluster = found_cluster(tx, world, name, wish, account, offers, autostop=None, keeper=keeper)
    return job_submission.add_job(tx, world, cluster, wish, account, None, with_setup=True, port=port)[0]


def demand_of(blueprint: Blueprint) -> Demand:
    return Demand(blueprint.workspace, blueprint.tasks[0].task.num_nodes)


def unused_name(tx: Transaction, world: World, wanted: str) -> str:
    name = wanted
    while clusters.find(tx, name) is not None:
        name = f"{wanted}-{world.token(4)}"
    return name
