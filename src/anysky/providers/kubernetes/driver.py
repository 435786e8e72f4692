"""The Kubernetes driver."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from anysky.agent.protocol.messages import Ending, NoticeSource
from anysky.api.plans import Offer
from anysky.api.records import HostInfo
from anysky.nodes.transport import Site
from anysky.planner.markets import Capabilities, Market, Queue, QueueMarket
from anysky.planner.script_needs import Provisions
from anysky.providers.contract import GroupSpec, Node, Offers, Placement, Provider, TaggedGroup
from anysky.providers.errors import CredentialsError, NotReached, ProviderError
from anysky.providers.fuse import FuseTrouble
from anysky.providers.kubernetes import (
    accelerators,
    fuse_sidecar,
    kubeconfig,
    labeller,
    permissions,
    placement,
    ports,
    scheduling,
    tagged,
)
from anysky.providers.kubernetes.api import Api
from anysky.providers.kubernetes.connections import Connection, connect
from anysky.providers.kubernetes.kubeconfig import KubeContext
from anysky.providers.kubernetes.notes import notes_for
from anysky.providers.kubernetes.pod import check_shape, configured_main
from anysky.providers.kubernetes.settings import Settings, allowed_contexts
from anysky.providers.kubernetes.volumes import Claims, Contexts, Where
from anysky.providers.kubernetes.workload import Workload
from anysky.providers.volumes import Volumes
from anysky.spec.resources import Autostop, ResourceSpec

_SURVEY_SECONDS = 45


class Kubernetes(Provider):
    name = "kubernetes"
    capabilities = Capabilities(spot=True, ports=True, docker_images=True)
    honours_token = True
    listing_lag = 0
    boot_seconds = 300
    tells_of_changes = True

    async def identify(self) -> str:
        """The same for all, since each group checks for itself that its context leads to its cluster."""
        self._kubeconfig()
        return "kubeconfig"

    async def check(self) -> None:
        """Passes if any allowed context can be used."""
        failures = []
        for context in allowed_contexts(self.account.config, self._kubeconfig())[0]:
            try:
                return await permissions.check_usable(
                    self._connect(context).api, self._settings(context).namespace
                )
            except ProviderError as error:
                failures.append(error)
        raise _as_one(failures)

    async def offers(self, listed: Market | None) -> Offers:
        contexts, unknown = allowed_contexts(self.account.config, self._kubeconfig())
        notes = [f"`kubernetes.allowed_contexts` has {name}, which the kubeconfig lacks." for name in unknown]
        queues, failures = [], []
        surveys = await asyncio.gather(
            *(self._queue(each, notes) for each in contexts), return_exceptions=True
        )
        for context, survey in zip(contexts, surveys, strict=True):
            if isinstance(survey, ProviderError):
                failures.append(survey)
                notes.append(f"Leaving out kubernetes/{context.name}: {survey.one_line.rstrip('.')}.")
            elif isinstance(survey, BaseException):
                raise survey
            else:
                queues.append(survey)
        if not queues:
            raise _as_one(failures)
        return Offers(QueueMarket(self.name, self.capabilities, queues, region_word="context"), notes)

    async def _queue(self, context: KubeContext, notes: list[str]) -> Queue:
        settings, inventory = self._settings(context), self._connect(context).inventory
        place = f"kubernetes/{context.name}"
        check_shape(settings.get("pod_config", {}))
        taken: Counter[str] = Counter()
        try:
            async with asyncio.timeout(_SURVEY_SECONDS):
                nodes = await inventory.nodes()
                kinds = [node.kind.name for node in nodes or () if node.kind]
                taken, is_whole = await inventory.taken(settings.namespace) if kinds else (taken, True)
        except TimeoutError:
            raise NotReached(f"its nodes and pods were not listed within {_SURVEY_SECONDS} s") from None
        if nodes is None:
            notes.append(f"You may not list the nodes of {place}, so only its scheduler can say what fits.")
        if not is_whole:
            notes.append(f"On {place} you may not list all pods, so GPUs that show as free may be in use.")
        if accelerators.UNLABELLED in kinds:
            notes.append(f"Some GPUs on {place} have no label for their model: run `anysky gpus label`.")
        return Queue(
            region=context.name,
            hosts=scheduling.hosts_of(context.name, nodes or (), taken, settings),
            may_grow=nodes is None or bool(settings.get("autoscaler")),
            rates=settings.rates,
        )

    async def place(self, group: GroupSpec) -> Placement:
        context = self._context_named(group.offer.region)
        connection = self._connect(context)
        await connection.require_usable(self._settings(context).namespace)
        placed = await placement.place(
            connection, self._paths, self._settings(context), self.context.notebook, group
        )
        ports.objects(group, placed)  # refuses too many of them before anything is made
        stored: Placement = msgspec.to_builtins(placed)
        return stored

    async def create(self, group: GroupSpec) -> list[Node]:
        return await self._workload(group).create()

    async def nodes(self, group: GroupSpec) -> list[Node]:
        return await self._workload(group).nodes()

    async def changes(self, group: GroupSpec) -> AsyncIterator[None]:
        placed = placement.placed(group)
        kinds = ("pods", "jobs", *ports.KINDS[placed.ports][-1:])
        news: Any = self._connection_to(placed).news.follow(placed.namespace, group.name, kinds)
        async with contextlib.aclosing(news):
            async for _ in news:
                yield

    async def delete(self, group: GroupSpec) -> bool:
        return await self._workload(group).delete()

    async def open_ports(self, group: GroupSpec) -> None:
        await self._workload(group).open_ports()

    async def find_tagged(self) -> tuple[list[TaggedGroup], list[str]]:
        found: dict[object, TaggedGroup] = {}
        notes = []
        for context in allowed_contexts(self.account.config, self._kubeconfig())[0]:
            namespace = self._settings(context).namespace
            try:
                for each in await tagged.find_in(self._connect(context).api, namespace, self._paths):
                    found.setdefault((context.fingerprint, namespace, each.name), each)
            except ProviderError as error:
                notes.append(f"Cannot look in kubernetes/{context.name}: {error.message}.")
        return list(found.values()), notes

    async def label_hosts(self, region: str | None) -> list[HostInfo]:
        context = self._context_named(region)
        return await labeller.label_nodes(self._connect(context), self._settings(context))

    async def stop_labelling(self, region: str | None) -> None:
        context = self._context_named(region)
        await labeller.remove_jobs(self._connect(context).api, self._settings(context).namespace)

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        settings = self._settings(self._context_named(offer.region))
        return f"docker:{placement.default_image(settings, offer, resources)}"

    def provisions(self, resources: ResourceSpec) -> Provisions:
        """An image's own user is not known before it runs, and is most often root."""
        contexts = allowed_contexts(self.account.config, self._kubeconfig())[0]
        context = next((each for each in contexts if each.name == resources.region), contexts[0])
        has_root = True
        with contextlib.suppress(ProviderError):  # `offers` reports it
            security = configured_main(self._settings(context).get("pod_config", {}))["securityContext"]
            has_root = not (security.get("runAsNonRoot") or security.get("runAsUser"))
        return Provisions(root="given" if has_root else "denied")

    async def fuse_trouble(self, offer: Offer) -> FuseTrouble | None:
        context = self._context_named(offer.region)
        settings = self._settings(context)
        return await fuse_sidecar.trouble(
            self._connect(context).api, settings.namespace, settings.python_image
        )

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        return notes_for(
            self._settings(self._context_named(offer.region)), resources, autostop, self.grace_seconds
        )

    async def site(self, group: GroupSpec, node: Node) -> Site:
        return await self._workload(group).site(node)

    def ending(self, group: GroupSpec) -> Ending:
        return {"kind": "exit", "grace_seconds": self.grace_seconds}

    def notice(self, group: GroupSpec, node: Node) -> NoticeSource:
        pod = group.placement.get("job", {}).get("spec", {}).get("template", {}).get("spec", {})
        seconds = pod.get("terminationGracePeriodSeconds", 30)
        return {"poll": None, "cause": "its pod is being evicted or deleted", "seconds": seconds}

    def volumes(self) -> Volumes:
        def chosen(name: str | None) -> tuple[KubeContext, Settings, Api]:
            context = self._context_named(name)
            return context, self._settings(context), self._connect(context).api

        return Claims(Contexts(chosen, lambda where: self._connection_to(where).api, self._paths))

    def home_files(self, group: GroupSpec) -> dict[str, str]:
        return placement.placed(group).files

    @property
    def _paths(self) -> list[str]:
        return kubeconfig.kubeconfig_paths(self.account.variables)

    def _kubeconfig(self) -> kubeconfig.Kubeconfig:
        return kubeconfig.load(self._paths, self.account.variables)

    def _context_named(self, name: str | None) -> KubeContext:
        known = self._kubeconfig()
        if name is None:
            return allowed_contexts(self.account.config, known)[0][0]
        if name not in known.contexts:
            raise CredentialsError(f"the kubeconfig has no context {name}", scope="region")
        return known.contexts[name]

    def _settings(self, context: KubeContext) -> Settings:
        return Settings(self.account.config, context)

    def _connect(self, context: KubeContext) -> Connection:
        return connect(self.context.cache, context, self.account.variables)

    def _connection_to(self, placed: placement.Placed | Where) -> Connection:
        """Only ever to the cluster that holds the pods: in another, they would look deleted."""
        for paths in (self._paths, placed.kubeconfigs):
            with contextlib.suppress(CredentialsError):
                contexts = kubeconfig.load(paths, self.account.variables).contexts.values()
                for context in sorted(contexts, key=lambda each: each.name != placed.context):
                    with contextlib.suppress(CredentialsError):
                        if context.fingerprint == placed.fingerprint:
                            return self._connect(context)
        problem = f"no context leads to the cluster that {placed.context} led to at the launch"
        raise CredentialsError(problem, "Put that context back in the kubeconfig.", scope="region")

    def _workload(self, group: GroupSpec) -> Workload:
        placed = placement.placed(group)
        return Workload(self._connection_to(placed), self.context.notebook, group, placed)


def _as_one(failures: list[ProviderError]) -> ProviderError:
    return ProviderError("; ".join(each.message for each in failures), failures[0].hint)
