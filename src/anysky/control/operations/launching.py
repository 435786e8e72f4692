"""The wishes that bring work: `launch` and `exec`."""

import contextlib

from msgspec.structs import replace

from anysky.api.calls import Caller, ExecWish, LaunchWish, Preview, PreviewCall, Upload
from anysky.api.managed import TaskWish
from anysky.api.plans import Offer, Plan, dollars
from anysky.api.records import RequestInfo
from anysky.control import outcomes, views
from anysky.control.clusters import job_submission
from anysky.control.clusters.creation import found_cluster
from anysky.control.guards import existing, refuse_if_winding_down, require_access, require_running
from anysky.control.machines import can_stop, storable_config
from anysky.control.money import budget, deadlines
from anysky.control.money.budget import Budget, Demand
from anysky.control.operations import cloning
from anysky.control.operations.intake import Intake
from anysky.control.operations.lifecycle import autostop_changes, require_cards_for
from anysky.control.planning.marketplace import Marketplace
from anysky.control.volumes import claims
from anysky.control.world import World
from anysky.errors import ClusterNotUpError, InvalidInputError, ResourcesUnavailableError
from anysky.planner.dags.handovers import handovers
from anysky.planner.dags.placing import place
from anysky.planner.fit import fitting_alternative
from anysky.planner.script_needs import script_warnings
from anysky.providers.contract import Account
from anysky.providers.errors import ProviderError
from anysky.spec.config import ineffective_keys
from anysky.spec.names import check_cluster_name
from anysky.spec.resources import Autostop
from anysky.spec.support import check_launchable, launch_notes
from anysky.spec.task import GroupHeader, TaskSpec
from anysky.state import clusters
from anysky.state.database import Transaction
from anysky.state.rows import Cluster


class Launcher:
    def __init__(self, intake: Intake, marketplace: Marketplace) -> None:
        self._intake = intake
        self._world = intake.world
        self._marketplace = marketplace

    async def preview(self, name: str, call: PreviewCall) -> Preview:
        check_cluster_name(name)
        account, task = self._intake.account(call.caller), _for_cluster(call.task, call.autostop)
        if call.clone_disk_from:
            task = await cloning.on_disk_of(self._world, call.clone_disk_from, name, task)
        if cluster := await self._intake.at_rest(name):
            await self._world.database.view(lambda tx: require_access(tx, self._world, cluster))
            refuse_if_winding_down(cluster)
            info, offer = await self._world.database.run(
                lambda tx: (views.cluster_info(tx, cluster), _offer_that_fits(tx, cluster, task))
            )
            notes = account.config.notes + self._notes(account, task, [offer], cluster.autostop)
            with contextlib.suppress(ProviderError):  # a warning must not stand in a launch's way
                provider = self._world.providers.open(offer.cloud, account)
                provisions = provider.provisions(cluster.resources[offer.alternative])
                notes += script_warnings(task, offer.cloud, provisions)
            if cluster.wanted == "stopped":
                notes += await self._budget_notes(account, [offer], Demand.to_restart(cluster))
            elif cluster.allowance and task.max_cost is None:
                notes.append(
                    f"An earlier launch's max_cost of {dollars(cluster.allowance.max_cost)} still holds."
                )
            return Preview(info, None, notes, can_stop(self._world, offer))
        if task.volumes:
            await self._world.database.view(lambda tx: claims.refuse_if_taken(tx, task))
        plan = await self._marketplace.plan(
            account, [task], all_clouds=call.all_clouds, may_wait=call.retry_until_up
        )
        place(plan, *handovers([task], [()]), GroupHeader(minimize=call.minimize))
        offers, notes = plan.tasks[0].offers, []
        if offers and not call.all_clouds:
            notes = await self._budget_notes(account, offers, Demand(call.caller.workspace, task.num_nodes))
        stops = not call.all_clouds and all(can_stop(self._world, offer) for offer in offers)
        return Preview(None, plan, self._notes(account, task, offers) + notes, stops)

    async def _budget_notes(self, account: Account, offers: list[Offer], demand: Demand) -> list[str]:
        """Raises what the launch would, so that nobody is asked to agree to it first."""
        caps = Budget.of(account.config)

        def review(tx: Transaction) -> list[str]:
            fitting = budget.admitted(tx, caps, offers, demand)
            left_out = (
                [f"The budget rules out {len(offers) - len(fitting)} of these offers."]
                if fitting != offers
                else []
            )
            return left_out + budget.warnings_for(tx, caps, fitting[0], demand.workspace)

        return await self._world.database.run(review)

    async def launch(self, name: str, wish: LaunchWish) -> RequestInfo:
        return await self._intake.once("launch", wish, lambda: self._launch(name, wish))

    async def exec(self, name: str, wish: ExecWish) -> RequestInfo:
        return await self._intake.once("exec", wish, lambda: self._exec(name, wish))

    async def _launch(self, name: str, wish: LaunchWish) -> RequestInfo:
        check_cluster_name(name)
        account, task = self._intake.account(wish.caller), _for_cluster(wish.task, wish.autostop)
        await check_supplies(self._world, wish.task, wish.uploads)
        if wish.clone_disk_from:
            task = await cloning.on_disk_of(self._world, wish.clone_disk_from, name, task)
        offers: list[Offer] = []
        if await self._intake.at_rest(name) is None:
            plan = await self._marketplace.plan(account, [task], may_wait=wish.retry_until_up)
            place(plan, *handovers([task], [()]), GroupHeader(minimize=wish.minimize))
            offers = affordable(plan, wish.ceiling)
            ineffective_keys(account.config.data, {offer.cloud for offer in offers})

        def store(tx: Transaction) -> tuple[Cluster, list[int]]:
            cluster, offer, caps = clusters.find(tx, name), None, Budget.of(account.config)
            if cluster is not None:
                offer = _offer_that_fits(tx, cluster, task)
                if cluster.wanted == "stopped":
                    budget.admitted(tx, caps, [offer], Demand.to_restart(cluster))
                cluster = self._reuse(tx, cluster, task, wish, account, offer)
            elif offers:
                fitting = budget.admitted(tx, caps, offers, Demand(wish.caller.workspace, task.num_nodes))
                cluster = self._create(tx, name, task, wish, account, fitting)
            else:
                raise ClusterNotUpError(f"Cluster {name} has just been taken down.", "Launch it again.")
            return job_submission.add_job(
                tx, self._world, cluster, wish, account, offer, with_setup=not wish.no_setup, fast=wish.fast
            )

        return await self._intake.accept("launch", name, wish, store)

    async def _exec(self, name: str, wish: ExecWish) -> RequestInfo:
        account = self._intake.account(wish.caller)
        await check_supplies(self._world, wish.task, wish.uploads)

        def store(tx: Transaction) -> tuple[Cluster, list[int]]:
            cluster = existing(tx, name)
            require_running(cluster)
            offer = _offer_that_fits(tx, cluster, wish.task)
            _refuse_if_headless(tx, cluster)
            return job_submission.add_job(tx, self._world, cluster, wish, account, offer, with_setup=False)

        return await self._intake.accept("exec", name, wish, store)

    def _notes(
        self, account: Account, task: TaskSpec, offers: list[Offer], earlier: Autostop | None = None
    ) -> list[str]:
        autostop = _autostop_of(task) or earlier
        notes = launch_notes(task) + ineffective_keys(account.config.data, {offer.cloud for offer in offers})
        for offer in {(offer.cloud, offer.use_spot): offer for offer in reversed(offers)}.values():
            if self._world.providers.is_open_to(offer.cloud, account):
                resources = task.resources[min(offer.alternative, len(task.resources) - 1)]
                provider = self._world.providers.open(offer.cloud, account)
                notes += provider.launch_notes(offer, resources, _autostop_of(task))
                notes += _max_cost_notes(self._world, task, offer)
                notes += deadlines.need_of_server(provider, offer, autostop, task.max_cost is not None)
        return list(dict.fromkeys(notes))

    def _create(
        self,
        tx: Transaction,
        name: str,
        task: TaskSpec,
        wish: LaunchWish,
        account: Account,
        offers: list[Offer],
    ) -> Cluster:
        autostop = _autostop_of(task)
        autostop = autostop if autostop and autostop.idle_seconds >= 0 else None
        if autostop is not None:
            require_cards_for(autostop, offers)
        return found_cluster(
            tx, self._world, name, replace(wish, task=task), account, offers, autostop=autostop
        )

    def _reuse(
        self,
        tx: Transaction,
        cluster: Cluster,
        task: TaskSpec,
        wish: LaunchWish,
        account: Account,
        offer: Offer,
    ) -> Cluster:
        refuse_if_winding_down(cluster)
        changes = autostop_changes(self._world, cluster, offer, _autostop_of(task))
        changes |= _port_changes(cluster, task, offer)
        if task.max_cost is not None:
            changes["allowance"] = deadlines.allowance_from_now(tx, cluster.id, task.max_cost)
        if (tools := account.config.get("tools", {})) != (cluster.config.get("tools") or {}):
            changes["config"] = {**cluster.config, "tools": tools}  # a failed first use says to change it
        if task.hooks:
            changes["sealed_hooks"] = self._world.vault.seal(job_submission.hooks_of(task))
        if cluster.wanted == "stopped":
            return outcomes.wake_up(
                tx, cluster, "a task was launched on it", retry_until_up=wish.retry_until_up, **changes
            )
        _refuse_if_headless(tx, cluster)
        if not changes:
            return cluster
        return clusters.change(tx, cluster, None, settings_version=cluster.settings_version + 1, **changes)


async def plan_ahead(
    intake: Intake, marketplace: Marketplace, caller: Caller, asked: TaskWish
) -> tuple[TaskWish, list[Offer]]:
    """For clusters that are made later, with nobody there: the wish with its whole config, and its offers."""
    account = intake.account(replace(caller, config=asked.config))
    await check_supplies(intake.world, asked.task, asked.uploads)
    offers = affordable(await marketplace.plan(account, [asked.task], may_wait=True), asked.ceiling)
    ineffective_keys(account.config.data, {offer.cloud for offer in offers})
    return replace(asked, config=storable_config(account)), offers


async def check_supplies(world: World, task: TaskSpec, uploads: list[Upload]) -> None:
    check_launchable(task)
    for upload in uploads:
        missing = await world.uploads.on(upload.shelf).missing(upload.tree)
        if missing.manifest or missing.digests:
            raise InvalidInputError(f"The files for {upload.target} have not all been uploaded.")


def _for_cluster(task: TaskSpec, autostop: Autostop | None) -> TaskSpec:
    if task.deadline is not None:
        raise InvalidInputError("Only a managed job can keep a `deadline`.", "Use `anysky jobs launch`.")
    return with_autostop(task, autostop)


def with_autostop(task: TaskSpec, autostop: Autostop | None) -> TaskSpec:
    if autostop is None:
        return task
    return replace(task, resources=tuple(replace(spec, autostop=autostop) for spec in task.resources))


def _autostop_of(task: TaskSpec) -> Autostop | None:
    return next((spec.autostop for spec in task.resources if spec.autostop), None)


def _max_cost_notes(world: World, task: TaskSpec, offer: Offer) -> list[str]:
    if task.max_cost is None:
        return []
    if not offer.hourly_cost:
        return [f"`max_cost` has no effect on {offer.cloud}, which costs nothing."]
    autostop, hours = _autostop_of(task), task.max_cost / offer.full_hourly_cost
    stops = can_stop(world, offer) and not (autostop and autostop.down)
    fate = "stopped" if stops else "deleted, with its disks,"
    place = offer.cloud + " spot" * offer.use_spot
    return [f"On {place} the cluster is {fate} at {dollars(task.max_cost)}, in about {hours:.3g} hours."]


def _port_changes(cluster: Cluster, task: TaskSpec, offer: Offer) -> dict[str, object]:
    """Ports are only ever added, since earlier jobs may be using theirs."""
    asked = (fitting_alternative(task, offer) or task.resources[0]).ports
    resources = tuple(
        replace(spec, ports=tuple(dict.fromkeys((*spec.ports, *asked)))) for spec in cluster.resources
    )
    return {} if resources == cluster.resources else {"resources": resources}


def affordable(plan: Plan, ceiling: float | None) -> list[Offer]:
    (task,) = plan.tasks
    if not task.offers:
        raise ResourcesUnavailableError(task.explanation(), "\n".join(plan.notes) or None)
    offers = [offer for offer in task.offers if ceiling is None or offer.hourly_cost <= ceiling]
    if not offers:
        raise ResourcesUnavailableError(
            "What the plan showed is no longer on offer at that price.", "Launch again."
        )
    return offers


def _offer_that_fits(tx: Transaction, cluster: Cluster, task: TaskSpec) -> Offer:
    tx.scope.require_here(cluster, f"Cluster {cluster.name}")
    refuse_if_winding_down(cluster)
    offer = views.present_offer(cluster, clusters.group_in_use(tx, cluster.id))
    assert offer is not None
    job_submission.check_fit(task, cluster, offer)
    return offer


def _refuse_if_headless(tx: Transaction, cluster: Cluster) -> None:
    group = clusters.group_in_use(tx, cluster.id)
    if group and group.state == "running" and (state := group.nodes[0].state) in ("gone", "stopped"):
        fix = "down" if state == "gone" else "start"
        raise ClusterNotUpError(
            f"The head of cluster {cluster.name} is {state}.", f"Run `anysky {fix} {cluster.name}`."
        )
