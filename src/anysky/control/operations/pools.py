"""The wishes about pools: making or changing one, and taking it down."""

import msgspec
from msgspec.structs import replace

from anysky.api.managed import JobsQuery, TaskWish
from anysky.api.plans import Offer
from anysky.api.pools import MAX_WORKERS, PoolApplyCall, PoolDownCall, PoolInfo
from anysky.control.credentials import renew_kept
from anysky.control.managed import task_step
from anysky.control.operations import launching, repeats
from anysky.control.operations.intake import Intake
from anysky.control.planning.marketplace import Marketplace
from anysky.control.pools.views import existing_pool, pool_info, require_pool_access
from anysky.errors import InvalidInputError
from anysky.planner.scaling import Size
from anysky.spec.names import check_cluster_name
from anysky.spec.service import PoolSpec
from anysky.state import buckets, managed, pools, requests
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.managed_rows import Blueprint
from anysky.state.pools import Pool

_NAMED_JOBS = 5


class PoolOperations:
    def __init__(self, intake: Intake, marketplace: Marketplace) -> None:
        self._intake = intake
        self._world = intake.world
        self._marketplace = marketplace

    async def apply(self, name: str, call: PoolApplyCall) -> PoolInfo:
        """Safe to repeat. Workers are replaced only if what they are made from has changed."""
        database = self._world.database
        pool = await repeats.once(database, lambda tx: _applied_by(tx, call), lambda: self._apply(name, call))
        self._intake.plane.wake_pool(pool.id)
        return await database.run(lambda tx: pool_info(tx, pools.get(tx, pool.id)))

    async def _apply(self, name: str, call: PoolApplyCall) -> Pool:
        check_cluster_name(name)
        spec = call.worker.task.pool if call.worker else None
        spec = spec if call.workers is None else PoolSpec(min_workers=call.workers)
        if spec and not 0 <= spec.min_workers <= max(spec.min_workers, spec.max_workers or 0) <= MAX_WORKERS:
            raise InvalidInputError(f"A pool has 0 to {MAX_WORKERS:,} workers.")
        blueprint = None
        if call.worker is not None:
            worker, offers = await self._plan(call, call.worker)
            blueprint = Blueprint.of(call.caller, [worker], [offers])

        def store(tx: Transaction) -> Pool:
            if earlier := _applied_by(tx, call):
                return earlier
            pool = self._store(tx, name, call, spec, blueprint)
            requests.add_done(tx, call.request_id, "pool apply", call.caller.user, pool)
            renew_kept(tx, self._world.vault, pool.id, call.caller.variables)
            buckets.attach_keeper(tx, pool.id, call.worker.buckets if call.worker else [])
            return pool

        return await self._world.database.run(store)

    async def down(self, name: str, call: PoolDownCall) -> None:
        def store(tx: Transaction) -> tuple[Pool, list[int]]:
            if earlier := requests.repeated(tx, call.request_id, "pool down"):
                return pools.get(tx, earlier.cluster_id), []
            pool = existing_pool(tx, name)
            require_pool_access(tx, self._world, pool)
            query = JobsQuery(limit=None, pool=name, skip_finished=True, all_users=True)
            unfinished = managed.search(tx, query)
            tasks = [
                task for job in unfinished for task in managed.tasks_of(tx, job.id) if task.stage != "done"
            ]
            uncancelled = [task for task in tasks if task.cancel_reason is None]
            if uncancelled and not call.purge:
                job_ids = sorted({task.job_id for task in uncancelled})
                named = ", ".join(map(str, job_ids[:_NAMED_JOBS])) + ", …" * (len(job_ids) > _NAMED_JOBS)
                raise InvalidInputError(
                    f"Pool {name} still has jobs: {named}.",
                    f"Wait for them, or run `anysky jobs cancel --pool {name}`.",
                )
            for task in uncancelled:
                task_step.cancel(tx, task, f"{call.caller.user} purged its pool")
            event: Event = ("step", f"{call.caller.user} took the pool down")
            wanted = "purged" if call.purge or pool.wanted == "purged" else "down"
            pool = pools.change(tx, pool, event, wanted=wanted)
            renew_kept(tx, self._world.vault, pool.id, call.caller.variables)
            requests.add_done(tx, call.request_id, "pool down", call.caller.user, pool)
            return pool, [job.id for job in unfinished]

        pool, job_ids = await self._world.database.run(store)
        self._intake.plane.wake_jobs(job_ids)
        self._intake.plane.wake_pool(pool.id)

    async def _plan(self, call: PoolApplyCall, asked: TaskWish) -> tuple[TaskWish, list[Offer]]:
        if asked.task.run:
            raise InvalidInputError(
                "A pool's workers have no `run`: its jobs bring their own.",
                "Move it to a task for `jobs launch --pool`.",
            )
        resources = tuple(replace(each, autostop=None) for each in asked.task.resources)
        # With a `setup`, however empty, every worker has a first job whose end makes it ready.
        task = replace(asked.task, pool=None, setup=asked.task.setup or ":", resources=resources)
        return await launching.plan_ahead(
            self._intake, self._marketplace, call.caller, replace(asked, task=task)
        )

    def _store(
        self,
        tx: Transaction,
        name: str,
        call: PoolApplyCall,
        spec: PoolSpec | None,
        blueprint: Blueprint | None,
    ) -> Pool:
        if blueprint is None:
            pool = existing_pool(tx, name)
        elif (found := pools.find(tx, name)) is None:
            return self._create(tx, name, call, spec or PoolSpec(), blueprint)
        else:
            pool = found
            tx.scope.require_here(pool, f"Pool {name}")
        require_pool_access(tx, self._world, pool)
        if pool.wanted != "up":
            raise InvalidInputError(f"Pool {name} is being taken down.", "Apply it again once it is gone.")
        changes: dict[str, object] = {
            "spec": spec or pool.spec,
            "failures": 0,
            "reason": None,
            "not_before": 0,
        }
        if blueprint is not None:
            made_from = self._made_from(blueprint, pool.id)
            changes |= {
                **made_from,
                "mode": call.mode,
                "version": pool.version + (made_from["digest"] != pool.digest),
            }
        return pools.change(tx, pool, ("note", f"{call.caller.user} changed the pool"), **changes)

    def _create(
        self, tx: Transaction, name: str, call: PoolApplyCall, spec: PoolSpec, blueprint: Blueprint
    ) -> Pool:
        pool_id = f"pool-{self._world.token(16)}"
        bare = Pool(
            id=pool_id,
            name=name,
            live_name=name,
            owner=call.caller.user,
            workspace=call.caller.workspace,
            spec=spec,
            mode=call.mode,
            digest="",
            sealed_blueprint=None,
            trees=[],
            size=Size(spec.min_workers),
            created_at=tx.now,
        )
        pool = replace(bare, **self._made_from(blueprint, pool_id))
        pools.add(tx, pool, ("note", f"{call.caller.user} asked for pool {name}"))
        return pool

    def _made_from(self, blueprint: Blueprint, pool_id: str) -> dict[str, object]:
        worker, vault = blueprint.tasks[0], self._world.vault
        inputs = msgspec.json.encode([pool_id, replace(worker, ceiling=None)], order="sorted")
        return {
            "digest": vault.fingerprint(inputs),
            "sealed_blueprint": vault.seal(blueprint),
            "trees": [each.tree for each in worker.uploads],
        }


def _applied_by(tx: Transaction, call: PoolApplyCall) -> Pool | None:
    earlier = requests.repeated(tx, call.request_id, "pool apply")
    return pools.get(tx, earlier.cluster_id) if earlier else None
