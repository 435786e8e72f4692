"""The Slurm driver. A cluster is a region, and a partition is a zone."""

import asyncio
import dataclasses
import posixpath

import msgspec

from anysky.agent.protocol.messages import Ending, NoticeSource
from anysky.api.plans import Offer
from anysky.nodes.transport import Site
from anysky.planner.markets import Capabilities, Market, Queue, QueueMarket
from anysky.providers.contract import (
    Account,
    Context,
    GroupSpec,
    Node,
    Offers,
    Placement,
    Provider,
    TaggedGroup,
)
from anysky.providers.errors import BadRequest, CredentialsError, NotReached, ProviderError, UnknownOutcome
from anysky.providers.fuse import FuseTrouble
from anysky.providers.slurm import inventory, states, submission
from anysky.providers.slurm.inventory import Partition
from anysky.providers.slurm.listing import Job, Lister, Sight
from anysky.providers.slurm.logins import Login, Logins
from anysky.providers.slurm.placement import JobPlan, plan_job
from anysky.providers.slurm.settings import keys_without_effect, settings_for
from anysky.providers.slurm.steps import StepTransport
from anysky.providers.slurm.volumes import SharedFolders
from anysky.providers.volumes import Volumes
from anysky.spec.resources import Autostop, ResourceSpec

_INVENTORY_SECONDS = 15


class Slurm(Provider):
    name = "slurm"
    capabilities = Capabilities(docker_images=True)
    creates_machines = False
    honours_token = True
    listing_lag = 0
    boot_seconds = 120

    def __init__(self, account: Account, context: Context) -> None:
        super().__init__(account, context)
        self._logins = Logins(account, context)

    async def identify(self) -> str:
        """Each cluster has a user of its own, which `_login_of` checks."""
        self._logins.all()
        return "own clusters"

    async def check(self) -> None:
        for login in self._logins.all():
            login.memo.clear()
        await self.offers(None)

    async def offers(self, listed: Market | None) -> Offers:
        logins = await self._allowed()
        answers = await asyncio.gather(*(self._queues(*each) for each in logins.items()))
        failures = {
            name: answer for name, answer in zip(logins, answers, strict=True) if not isinstance(answer, list)
        }
        if len(failures) == len(logins):
            raise NotReached("; ".join(f"{name}: {error.one_line}" for name, error in failures.items()))
        queues = [queue for answer in answers if isinstance(answer, list) for queue in answer]
        notes = [f"Slurm cluster {name} is left out: {error.one_line}" for name, error in failures.items()]
        return Offers(QueueMarket(self.name, self.capabilities, queues, "cluster", "partition"), notes)

    async def place(self, group: GroupSpec) -> Placement:
        cluster, name = group.offer.region or "", group.offer.zone
        if (login := (await self._allowed()).get(cluster)) is None:
            raise BadRequest(f"there is no Slurm cluster {cluster} any more", scope="region")
        partitions = await _partitions(login)
        if isinstance(partitions, ProviderError):
            raise partitions
        if (partition := next((each for each in partitions if each.name == name), None)) is None:
            raise BadRequest(f"the partition {name} takes no jobs now", scope="offer")
        settings = settings_for(self.account.config, cluster, name)
        placement: Placement = msgspec.to_builtins(
            plan_job(group, login.alias, await login.facts(), partition, settings)
        )
        return placement

    async def create(self, group: GroupSpec) -> list[Node]:
        login, plan = await self._login_of(group)
        await submission.submit(login, group, plan)
        try:
            nodes = await self.nodes(group)
        except ProviderError as error:
            raise UnknownOutcome(error.message) from error
        if not nodes:
            raise UnknownOutcome("sbatch took the job, but squeue does not list it")
        return nodes

    async def nodes(self, group: GroupSpec) -> list[Node]:
        login, plan = await self._login_of(group)
        sight = await self._lister(login).look(plan.folder)
        nodes = await self._interpret(login, group.name, group.count, plan, sight)
        return nodes or states.without_trace(group, plan, sight)

    async def delete(self, group: GroupSpec) -> bool:
        login, plan = await self._login_of(group)
        lister = self._lister(login)
        sight = await lister.look_afresh(plan.folder)
        if sight.job and not sight.job.has_ended:
            if sight.job.state != "COMPLETING":
                await lister.cancel(sight.job)
            return False
        nodes = await self._interpret(login, group.name, group.count, plan, sight)
        if any(node.state != "gone" for node in nodes):
            return False
        return sight.folder is None or await submission.remove_folder(login, plan)

    async def site(self, group: GroupSpec, node: Node) -> Site:
        login, plan = await self._login_of(group)
        job_id = await self._lister(login).job_id(plan.folder)
        folder = f"{plan.folder}/nodes/{node.rank}"  # each has its own, since their Pythons may differ
        options, enter = [f"--jobid={job_id}", f"--nodelist={node.address}"], []
        if plan.container and plan.container.uses_pyxis:
            options += [f"--container-name={group.name}", "--container-remap-root"]
        elif plan.container:
            enter = ["/bin/bash", f"{folder}/enter"]
        transport = StepTransport(login.transport, await login.clean_start(), options, enter)
        return Site(transport=transport, folder=folder, is_shared=plan.container is None, is_held=True)

    def ending(self, group: GroupSpec) -> Ending:
        return {"kind": "exit", "grace_seconds": self.grace_seconds}

    def notice(self, group: GroupSpec, node: Node) -> NoticeSource:
        seconds = msgspec.convert(group.placement, JobPlan).notice_seconds
        return {"poll": None, "cause": "Slurm is ending its job", "seconds": seconds}

    def volumes(self) -> Volumes:
        return SharedFolders(self._logins, self._allowed, self.account.config)

    async def fuse_trouble(self, offer: Offer) -> FuseTrouble | None:
        cause = "compute nodes need /dev/fuse and `fusermount3`, which cannot be checked without a job"
        return FuseTrouble(cause, is_certain=False)

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        config, cluster = self.account.config, offer.region or ""
        notes = super().launch_notes(offer, resources, autostop)
        if keys := keys_without_effect(config, cluster, offer.zone):
            named = ", ".join(f"`{key}`" for key in keys)
            notes.append(f"Config: in `slurm.cluster_configs.{cluster}`, there is no effect from {named}.")
        limit = settings_for(config, cluster, offer.zone).options().get("time")
        if limit := limit or self._time_limits.get((cluster, offer.zone)):
            notes.append(
                f"Slurm ends the cluster, and its files go, at its time limit of {limit} "
                "(`slurm.sbatch_options.time`)."
            )
        return notes

    async def find_tagged(self) -> tuple[list[TaggedGroup], list[str]]:
        found: list[TaggedGroup] = []
        notes = []
        for cluster, login in (await self._allowed()).items():
            try:
                jobs = [job for job in await self._lister(login).jobs() if not job.has_ended]
                groups = await asyncio.gather(*(self._tagged(cluster, login, job) for job in jobs))
            except ProviderError as error:
                notes.append(f"Cannot look on slurm/{cluster}: {error.message}.")
            else:
                found += filter(None, groups)
        return found, notes

    async def _tagged(self, cluster: str, login: Login, job: Job) -> TaggedGroup | None:
        name, sight = posixpath.basename(job.folder), await self._lister(login).look(job.folder)
        text = await login.run('cat "$1" 2>/dev/null || true', f"{job.folder}/{submission.LABEL_FILE}")
        plan = JobPlan(alias=login.alias, who=(await login.facts()).who, folder=job.folder)
        try:
            label = msgspec.json.decode(text, type=submission.Label)
        except msgspec.DecodeError:
            label = submission.Label(name, "", 1, None, None, plan)  # enough to take it down
        plan = msgspec.structs.replace(plan, container=label.plan.container)
        if not (nodes := [n for n in states.nodes_of(name, label.count, plan, sight) if n.state != "gone"]):
            return None
        return TaggedGroup(
            name=name,
            cluster_name=label.cluster_name,
            owner=label.owner or None,
            made_by="anysky",
            region=cluster,
            zone=label.partition,
            instance_type=None,
            use_spot=False,
            disk_size=0,
            launched_at=job.submitted_at or sight.now,
            nodes=nodes,
            placement=msgspec.to_builtins(plan),
            accelerators=label.accelerators,
        )

    async def _allowed(self) -> dict[str, Login]:
        allowed = self.account.config.get("slurm.allowed_clusters", "all")
        logins = {await login.name(): login for login in self._logins.all()}
        chosen = logins if allowed == "all" else {name: logins[name] for name in allowed if name in logins}
        if not chosen:
            raise CredentialsError(f"`slurm.allowed_clusters` has none of {', '.join(logins)}")
        return chosen

    async def _queues(self, cluster: str, login: Login) -> list[Queue] | ProviderError:
        partitions = await _partitions(login)
        if isinstance(partitions, ProviderError):
            return partitions
        queues = []
        try:
            for partition in partitions:
                settings = settings_for(self.account.config, cluster, partition.name)
                settings.options()  # so that a wrong one is told before anything is launched
                queues.append(partition.queue(cluster, settings))
                self._time_limits[cluster, partition.name] = partition.time_limit
        except ProviderError as error:
            return error
        return queues

    @property
    def _time_limits(self) -> dict[tuple[str, str | None], str | None]:
        """As last offered, for `launch_notes`, which cannot ask."""
        limits: dict[tuple[str, str | None], str | None] = self.context.cache.setdefault("slurm limits", {})
        return limits

    async def _login_of(self, group: GroupSpec) -> tuple[Login, JobPlan]:
        """Only ever as the user who has the job: for another, or on another cluster, it would look gone."""
        plan = msgspec.convert(group.placement, JobPlan)
        login = self._logins.named(plan.alias)
        if (who := (await login.facts()).who) != plan.who:
            problem = f"the job is that of {plan.who}, but {group.offer.region} now leads to {who}"
            raise CredentialsError(problem, "Undo that change to ~/.slurm/config.", scope="region")
        return login, plan

    def _lister(self, login: Login) -> Lister:
        lister: Lister = self.context.cache.setdefault(("slurm lister", login), Lister(login))
        return lister

    async def _interpret(
        self, login: Login, name: str, count: int, plan: JobPlan, sight: Sight
    ) -> list[Node]:
        lister, in_doubt = self._lister(login), states.hosts_in_doubt(sight)
        silent = await lister.silent_hosts() if in_doubt else ()
        if ended := [rank for rank, host in in_doubt.items() if host not in silent]:
            await lister.mark_ended(plan.folder, ended)
        if states.may_hold_logs(sight) and in_doubt.get(0) not in silent:
            sight = dataclasses.replace(sight, kept_logs=await lister.keep_logs(plan.folder))
        return states.nodes_of(name, count, plan, sight, silent)


async def _partitions(login: Login) -> list[Partition] | ProviderError:
    """A failure is kept too, so that a cluster behind a closed VPN does not slow down every plan."""

    async def read() -> list[Partition] | ProviderError:
        try:
            return inventory.read_partitions(await login.run(inventory.SCRIPT))
        except ProviderError as error:
            return error

    return await login.memo.get("partitions", _INVENTORY_SECONDS, read)
