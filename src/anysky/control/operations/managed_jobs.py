"""The wishes about managed jobs: submitting them, and cancelling them."""

from collections.abc import Sequence

from msgspec.structs import replace

from anysky.api.managed import JobsCancelCall, JobsQuery, JobWish, TaskWish, check_size
from anysky.api.plans import Offer
from anysky.control.credentials import renew_kept
from anysky.control.machines import storable_config
from anysky.control.managed import notifier, task_step, turns
from anysky.control.managed.attempts import SELF_RELEASE
from anysky.control.operations import launching, repeats
from anysky.control.operations.intake import Intake, check_request_id
from anysky.control.operations.job_plans import plan_job
from anysky.control.planning.marketplace import Marketplace
from anysky.control.pools.views import existing_pool, require_pool_access
from anysky.control.volumes import claims
from anysky.control.world import World
from anysky.errors import InvalidInputError, JobNotFound, NotSupportedError, ResourcesMismatchError
from anysky.planner.fit import shortfall
from anysky.spec.config import ineffective_keys
from anysky.spec.resources import JobRecovery
from anysky.spec.support import check_job
from anysky.spec.task import GroupHeader, TaskSpec
from anysky.state import buckets, managed, task_files
from anysky.state.database import Transaction
from anysky.state.managed_rows import Blueprint, Course, ManagedJob, ManagedTask, key_of


class JobOperations:
    def __init__(self, intake: Intake, marketplace: Marketplace) -> None:
        self._intake = intake
        self._world = intake.world
        self._marketplace = marketplace

    async def launch(self, wish: JobWish) -> list[int]:
        """The ids of the jobs. Sending the same wish again makes no more."""
        _check_shape(wish)
        return await repeats.once(
            self._world.database,
            lambda tx: managed.ids_of_request(tx, wish.request_id),
            lambda: self._launch(wish),
        )

    async def _launch(self, wish: JobWish) -> list[int]:
        tasks, offers = await self._plan(wish)
        blueprint = Blueprint.of(wish.caller, tasks, offers)
        sealed = self._world.vault.seal(blueprint)
        configs = [
            self._intake.account(replace(wish.caller, config=each.config)).config for each in wish.tasks
        ]

        def store(tx: Transaction) -> list[int]:
            if earlier := managed.ids_of_request(tx, wish.request_id):
                return earlier
            notifier.register(tx, self._world, wish, configs)
            job_ids = _store(tx, wish, blueprint, sealed, _line_of_pool(tx, self._world, wish))
            task_files.add(tx, self._world.vault, key_of(job_ids[0]), [each.task for each in wish.tasks])
            return job_ids

        job_ids = await self._world.database.run(store)
        self._intake.plane.wake_jobs(
            job_ids
            if wish.header.execution == "parallel" or any(each.task.deadline for each in tasks)
            else ()
        )
        return job_ids

    async def cancel(self, call: JobsCancelCall) -> list[int]:
        """The ids of the jobs that had anything left to cancel."""

        def store(tx: Transaction) -> list[int]:
            reason, cancelled = f"{call.caller.user} cancelled it", {}
            for job in _chosen(tx, call):
                renew_kept(tx, self._world.vault, key_of(job.id), call.caller.variables)
                for task in _chosen_tasks(job, managed.tasks_of(tx, job.id), call.task):
                    if task.stage != "done":
                        cancelled[job.id] = task.cancel_reason or task_step.cancel(
                            tx, task, reason, call.flush_seconds
                        )
            return sorted(cancelled)

        job_ids = await self._world.database.run(store)
        self._intake.plane.wake_jobs(job_ids)
        return job_ids

    async def _plan(self, wish: JobWish) -> tuple[list[TaskWish], list[list[Offer]]]:
        """The tasks with their whole configs, and the offers of each in the order to try them."""
        for each in wish.tasks:
            await launching.check_supplies(self._world, each.task, each.uploads)
        accounts = [self._intake.account(replace(wish.caller, config=each.config)) for each in wish.tasks]
        tasks, offers = wish.tasks, [list[Offer]() for _ in wish.tasks]
        if wish.pool is None:
            tasks = [replace(each, task=launching.with_autostop(each.task, SELF_RELEASE)) for each in tasks]
            plan = await plan_job(
                self._intake, self._marketplace, wish.caller, tasks, wish.header, may_wait=True
            )
            offers = [launching.affordable(replace(plan, tasks=[each]), None) for each in plan.tasks]
            for account, own in zip(accounts, offers, strict=True):
                ineffective_keys(account.config.data, {offer.cloud for offer in own})
        configs = map(storable_config, accounts)
        return [replace(each, config=config) for each, config in zip(tasks, configs, strict=True)], offers


def _line_of_pool(tx: Transaction, world: World, wish: JobWish) -> str | None:
    if wish.pool is None:
        return None
    pool = existing_pool(tx, wish.pool)
    require_pool_access(tx, world, pool)
    tx.scope.require_here(pool, f"Pool {pool.name}")
    if pool.wanted != "up" or pool.sealed_blueprint is None:
        raise InvalidInputError(f"Pool {pool.name} is being taken down.")
    workers = world.vault.unseal(pool.sealed_blueprint, Blueprint)
    for task in (each.task for each in wish.tasks):
        lacks = [shortfall(task, offer, workers.tasks[0].task.num_nodes) for offer in workers.offers[0]]
        if all(lacks):
            raise ResourcesMismatchError(
                f"The task does not fit the workers of pool {pool.name}: {lacks[0]}."
            )
        claims.check_among(
            task, workers.tasks[0].task.volumes, f"Pool {pool.name}", "Add it to the pool's file."
        )
        if task.max_cost is not None or wish.header.execution == "parallel":
            what = "a job group" if task.max_cost is None else "`max_cost`"
            raise NotSupportedError(
                f"A pool's workers are shared, so they cannot take {what}.", "Leave out --pool."
            )
    return pool.id


def _check_shape(wish: JobWish) -> None:
    check_request_id(wish.request_id)
    check_size(len(wish.tasks), wish.num_jobs)
    check_job([each.task for each in wish.tasks], replace(wish.header, name=wish.name or wish.header.name))
    for position, each in enumerate(wish.tasks):
        if any(not 0 <= earlier < position for earlier in each.depends_on):
            raise InvalidInputError(f"Task {position} depends on a task that does not come before it.")
        if each.task.deadline and (wish.pool or wish.header.execution == "parallel"):
            raise NotSupportedError(
                "A deadline is kept by choosing machines, so it goes with no pool or job group."
            )
        if each.depends_on and wish.header.execution == "parallel":
            raise InvalidInputError(
                "The tasks of a job group run side by side, and cannot depend on each other."
            )
    if unknown := set(wish.header.primary_tasks) - {each.task.name for each in wish.tasks}:
        raise InvalidInputError(f"`primary_tasks` names {min(unknown)}, which is no task of the group.")


def _store(
    tx: Transaction, wish: JobWish, blueprint: Blueprint, sealed: bytes, line: str | None
) -> list[int]:
    first_id = managed.next_id(tx)
    jobs = [
        ManagedJob(
            id=first_id + rank,
            request_id=wish.request_id,
            name=wish.name or wish.header.name or wish.tasks[0].task.name,
            owner=wish.caller.user,
            workspace=wish.caller.workspace,
            rank=rank,
            count=wish.num_jobs,
            is_connected=wish.header.keeps_together,
            is_group=wish.header.execution == "parallel",
            pool=wish.pool,
            submitted_at=tx.now,
        )
        for rank in range(wish.num_jobs)
    ]
    patterns = [
        _task_row(position, blueprint, wish.header, tx.now) for position in range(len(blueprint.tasks))
    ]
    managed.add_blueprint(tx, wish.request_id, sealed, {u.tree for each in wish.tasks for u in each.uploads})
    managed.add(
        tx,
        jobs,
        [replace(pattern, job_id=job.id, line=line or pattern.line) for job in jobs for pattern in patterns],
    )
    buckets.attach_jobs(tx, jobs, [mount for each in wish.tasks for mount in each.buckets])
    return [job.id for job in jobs]


def _task_row(position: int, blueprint: Blueprint, header: GroupHeader, now: float) -> ManagedTask:
    wish, offers = blueprint.tasks[position], blueprint.offers[position]
    task, first = wish.task, wish.task.resources[0]
    delays, is_companion = (
        header.termination_delay,
        header.primary_tasks and task.name not in header.primary_tasks,
    )
    size = first.accelerators or first.instance_type or (f"CPU:{first.cpus}" if first.cpus else "CPU")
    # Part of a group could hold machines while the rest waited, and a deadline waits for nobody.
    takes_turns = header.execution == "serial" and task.deadline is None
    return ManagedTask(
        job_id=0,
        id=position,
        name=task.name,
        stage="blocked" if wish.depends_on else "waiting" if takes_turns else "launching",
        line=turns.line_for(offers, task.num_nodes, blueprint.workspace) if takes_turns else "none",
        course=_course(task, now),
        priority=max(each.priority or 0 for each in task.resources),
        resources=f"{task.num_nodes}x[{size}]{'[Spot]' * first.use_spot}",
        depends_on=wish.depends_on,
        recovery=next((each.job_recovery for each in task.resources if each.job_recovery), JobRecovery()),
        termination_delay=delays.get(task.name or "", delays.get("default", 0)) if is_companion else None,
    )


def _course(task: TaskSpec, now: float) -> Course | None:
    if (deadline := task.deadline) is None:
        return None
    if task.estimated_duration is None:
        raise InvalidInputError("A `deadline` needs an `estimated_duration`.")
    moment = now + (deadline.within or 0) if deadline.at is None else deadline.at
    if moment < now + task.estimated_duration:
        left, needed = max(0, moment - now) / 3600, task.estimated_duration / 3600
        raise InvalidInputError(
            f"The deadline is {left:.3g} hours away, and the job takes {needed:.3g}.",
            "Move `deadline`, or lower `estimated_duration`.",
        )
    return Course(
        deadline=moment, work=task.estimated_duration, cold_start=deadline.cold_start, margin=deadline.margin
    )


def _chosen(tx: Transaction, call: JobsCancelCall) -> list[ManagedJob]:
    if sum(map(bool, (call.job_ids, call.name, call.pool, call.all))) != 1:
        raise InvalidInputError("Say which jobs to cancel: by ids, by --name, by --pool, or --all.")
    query = JobsQuery(
        limit=None,
        job_ids=call.job_ids,
        name=call.name,
        pool=call.pool,
        skip_finished=not call.job_ids,
        all_users=call.all_users,
    )
    found = managed.search(tx, query)
    for job in found:
        tx.scope.require_own(job, f"Managed job {job.id}")
    hint = "`anysky jobs queue` lists the jobs. Nothing was cancelled."
    if missing := sorted(set(call.job_ids) - {job.id for job in found}):
        raise JobNotFound(f"There is no managed job {', '.join(map(str, missing))}.", hint)
    if call.name and not found:
        raise JobNotFound(f"No managed job named {call.name} is in progress.", hint)
    return found


def _chosen_tasks(
    job: ManagedJob, tasks: Sequence[ManagedTask], which: int | str | None
) -> list[ManagedTask]:
    chosen = [task for task in tasks if which in (None, task.id, task.name)]
    if not chosen:
        raise JobNotFound(f"Managed job {job.id} has no task {which}.", "Nothing was cancelled.")
    return chosen
