"""A user's commands, as the client sends them."""

import asyncio
import contextlib
import hashlib

from msgspec.structs import replace

from anysky.api import calls
from anysky.api.managed import JobsCancelCall, JobsQuery, JobWish, TaskWish
from anysky.api.pools import PoolApplyCall, PoolDownCall
from anysky.api.services import RollbackCall, ServeDownCall, ServeUpCall, ServeUpdateCall
from anysky.api.statuses import RequestStatus
from anysky.control.operations import lifecycle
from anysky.errors import AnyskyError, ApiServerConnectionError, NotFoundError
from anysky.server.routes import clusters as routes
from anysky.server.routes import jobs as job_routes
from anysky.server.routes import pools as pool_routes
from anysky.server.routes import services as service_routes
from anysky.spec.resources import ResourceSpec
from anysky.spec.service import LoadBalancer, PoolSpec, ReadinessProbe, ReplicaPolicy, ServiceSpec
from anysky.spec.task import TaskSpec
from anysky.state import requests
from tests.simulation.jobs import script, server_script
from tests.simulation.server import NoAnswer

_EMPTY_MANIFEST = b"[]"
_EMPTY_TREE = hashlib.sha256(_EMPTY_MANIFEST).hexdigest()


def task(seconds=1, exit_code=0, *, nodes=1, alternatives=None, **resources):
    """A task that runs for so long, on these resources or on any of the `alternatives`."""
    wanted = tuple(ResourceSpec(**each) for each in alternatives or [resources])
    return TaskSpec(run=script(seconds, exit_code), num_nodes=nodes, resources=wanted)


def worker(setup_seconds=1, size=None, *, exit_code=0, **options):
    """What a pool's workers are made from."""
    return replace(task(**options), run=None, setup=script(setup_seconds, exit_code), pool=size or PoolSpec())


def service(start_seconds=1, policy=None, **options):
    """A replica has 2 minutes to get ready, may fail its probes for 1, and is drained for up to 5."""
    spec = ServiceSpec(
        ReadinessProbe(initial_delay_seconds=120, consecutive_failure_threshold_timeout=60),
        policy or ReplicaPolicy(),
        ports=8080,
        load_balancer=LoadBalancer(drain_timeout_seconds=300),
    )
    return replace(task(**options), run=server_script(start_seconds), service=spec)


class User:
    """A command returns its request once that is stored, or raises the refusal. `outcome` waits for it."""

    def __init__(self, sim, name):
        self._sim = sim
        self.name = name
        self.variables = {}

    @property
    def caller(self):
        return calls.Caller(self.name, dict(self.variables))

    async def launch(self, cluster, work=None, *, with_files=False, **options):
        fields = {"task": work or task(), "uploads": await self._upload(with_files), **options}
        return await self._wish(routes.launch, cluster, calls.LaunchWish, **fields)

    async def exec(self, cluster, work=None, *, with_files=False):
        fields = {"task": work or task(), "uploads": await self._upload(with_files)}
        return await self._wish(routes.exec_task, cluster, calls.ExecWish, **fields)

    async def cancel(self, cluster, *job_ids, all=False):
        return await self._wish(routes.cancel, cluster, calls.CancelWish, job_ids=list(job_ids), all=all)

    async def stop(self, cluster):
        return await self._wish(routes.stop, cluster, calls.StopWish)

    async def start(self, cluster, **options):
        return await self._wish(routes.start, cluster, calls.StartWish, **options)

    async def autostop(self, cluster, autostop):
        return await self._wish(routes.autostop, cluster, calls.AutostopWish, autostop=autostop)

    async def down(self, cluster, *, purge=False):
        return await self._wish(routes.down, cluster, calls.DownWish, purge=purge)

    async def cancel_request(self, request):
        self._sim.stage.note(self.name, f"cancels {request.request_id}")
        return await self.call(lambda s: lifecycle.cancel_request(s.intake, request.request_id, self.name))

    async def status(self, *, refresh=False):
        """By name."""
        body = calls.StatusCall(caller=self.caller, refresh=refresh)
        return {info.name: info for info in await self.call(lambda services: routes.status(services, body))}

    async def queue(self, cluster):
        """By id."""
        return {job.job_id: job for job in await self.call(lambda services: routes.queue(services, cluster))}

    async def launch_jobs(self, *tasks, **options):
        """Each task is a TaskSpec or a TaskWish. Returns the jobs' ids."""
        sim, wishes = self._sim, [each if isinstance(each, TaskWish) else TaskWish(each) for each in tasks]
        wish = JobWish(
            caller=self.caller, request_id=f"request-{len(sim.wishes) + 1}", tasks=wishes, **options
        )
        sim.wishes[wish.request_id] = wish
        sim.stage.note(self.name, f"jobs launch {[_brief(each.task) for each in wishes]} {options or ''}")
        return await self.call(lambda services: job_routes.launch_jobs(services, wish))

    async def cancel_jobs(self, *job_ids, **options):
        call = JobsCancelCall(caller=self.caller, job_ids=list(job_ids), **options)
        self._sim.calls_made.append((None, call))
        self._sim.stage.note(self.name, f"jobs cancel {job_ids} {options}")
        return await self.call(lambda services: job_routes.cancel_jobs(services, call))

    async def jobs(self):
        """One entry for each task, oldest first."""
        found = await self.call(lambda services: job_routes.queue_of_jobs(services, JobsQuery(limit=None)))
        return sorted(found, key=lambda info: (info.job_id, info.task_id))

    async def apply_pool(self, name, made_from, **options):
        self._sim.stage.note(self.name, f"pool apply {name} `{made_from.setup}` {made_from.pool} {options}")
        call = PoolApplyCall(**self._envelope(), worker=TaskWish(made_from), **options)
        await self._tell_pool(pool_routes.apply_pool, name, call)

    async def pool_down(self, name, *, purge=False):
        self._sim.stage.note(self.name, f"pool down {name}{' --purge' * purge}")
        await self._tell_pool(pool_routes.pool_down, name, PoolDownCall(**self._envelope(), purge=purge))

    async def _tell_pool(self, route, name, call):
        """After a hang-up it is sent again, so that the user knows what the pool is to be."""
        self._sim.calls_made.append((name, call))
        is_stored = False

        async def tell(services):
            # A frozen server may store its copy after the user has moved on.
            nonlocal is_stored
            with contextlib.suppress(NotFoundError):  # an earlier try has taken it down
                await route(services, name, call)
            if not is_stored:
                is_stored, self._sim.pools_wanted[name] = True, call

        while True:
            with contextlib.suppress(ApiServerConnectionError):
                return await self.call(tell)

    async def serve_up(self, name, work):
        return await self._tell_service(service_routes.serve_up, name, ServeUpCall, replica=TaskWish(work))

    async def serve_update(self, name, work, **options):
        route = service_routes.serve_update
        return await self._tell_service(route, name, ServeUpdateCall, replica=TaskWish(work), **options)

    async def serve_rollback(self, name, **options):
        return await self._tell_service(service_routes.serve_rollback, name, RollbackCall, **options)

    async def serve_down(self, name, **options):
        await self._tell_service(service_routes.serve_down, name, ServeDownCall, **options)

    async def services(self):
        """By name."""
        return {info.name: info for info in await self.call(service_routes.list_services)}

    async def _tell_service(self, route, name, kind, **fields):
        sim = self._sim
        shown = {key: _brief(getattr(value, "task", value)) for key, value in fields.items()}
        sim.stage.note(self.name, f"{route.__name__} {name} {shown}")
        sim.calls_made.append((name, call := kind(**self._envelope(), **fields)))
        return await self.call(lambda services: route(services, name, call))

    def _envelope(self):
        return {"caller": self.caller, "request_id": f"call-{len(self._sim.calls_made)}"}

    async def outcome(self, request, seconds=3600):
        """The stored request once it has ended, or as it is after so long."""
        database, deadline = self._sim.database, self._sim.stage.loop.time() + seconds
        query = "SELECT status FROM requests WHERE id = ?"
        with database.following(request.cluster_hash) as changed:
            try:
                async with asyncio.timeout_at(deadline):
                    while database.select(query, request.request_id) == [(RequestStatus.RUNNING,)]:
                        changed.clear()
                        await changed.wait()
            except TimeoutError:
                self._sim.stage.note(self.name, f"stops waiting for {request.request_id}")
        return database.read(lambda tx: requests.get(tx, request.request_id))

    async def succeeds(self, command):
        """`await user.succeeds(user.launch("a"))`."""
        request = await self.outcome(await command)
        assert request.status == RequestStatus.SUCCEEDED, request
        return request

    async def fails(self, command):
        """The error that the command's request ends with."""
        request = await self.outcome(await command)
        assert request.status == RequestStatus.FAILED, request
        return request.error

    async def call(self, handler):
        """Runs `handler(services)` in the server, and again in the next if that one does not answer."""
        while True:
            try:
                return await (await self._sim.living_server()).serve(handler)
            except NoAnswer:
                self._sim.stage.count("seen: a call sent again")

    async def _wish(self, route, cluster, kind, **fields):
        sim = self._sim
        wish = kind(caller=self.caller, request_id=f"request-{len(sim.wishes) + 1}", **fields)
        sim.wishes[wish.request_id] = wish
        details = ", ".join(f"{name}={_brief(value)}" for name, value in fields.items() if value)
        sim.stage.note(self.name, f"{route.__name__} {cluster} ({wish.request_id}) {details}")
        try:
            return await self.call(lambda services: route(services, cluster, wish))
        except AnyskyError as refusal:
            sim.stage.note(self.name, f"{wish.request_id} is refused: {refusal.message}")
            raise

    async def _upload(self, with_files):
        if not with_files:
            return []
        await self.call(lambda services: services.world.uploads.put_manifest(_EMPTY_TREE, _EMPTY_MANIFEST))
        return [calls.Upload("~/sky_workdir", _EMPTY_TREE)]


def _brief(value):
    if isinstance(value, TaskSpec):
        return f"`{value.run}` on {value.num_nodes}" + (f", {value.service!r}" if value.service else "")
    if hasattr(value, "idle_seconds"):
        return f"{value.idle_seconds:g} s{' and down' * value.down}"
    return len(value) if isinstance(value, list) and isinstance(value[0], calls.Upload) else value
