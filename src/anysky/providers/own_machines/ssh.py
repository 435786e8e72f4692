"""The user's own machines, listed in ssh_node_pools.yaml. A pool is a region."""

import asyncio
import contextlib
import os
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from anysky.api.records import HostInfo
from anysky.errors import AnyskyError, InvalidInputError, NotFoundError
from anysky.nodes.bootstrap import remove_agent
from anysky.nodes.ssh_dial import SshTarget, forget_pin
from anysky.nodes.transport import Site, Unreachable
from anysky.planner.accelerators import canonical_name
from anysky.planner.markets import Capabilities, HostMarket, Market
from anysky.providers.contract import Offers
from anysky.providers.errors import CredentialsError, NotSetUp
from anysky.providers.own_machines.host_folders import PoolFolders
from anysky.providers.own_machines.shared_hosts import SharedHosts, Survey
from anysky.providers.volumes import Volumes
from anysky.spec.pools import NodePool, PoolHost, load_node_pools
from anysky.spec.settings_files import find_settings_file

_POOLS_UP = "ssh-pools"  # in the notebook: the file that each pool that is up comes from
_FILE_NAME = "ssh_node_pools.yaml"


class Ssh(SharedHosts):
    name = "ssh"
    capabilities = Capabilities(stop=True, ports=True, docker_images=True)

    async def identify(self) -> str:
        return "own machines"

    async def check(self) -> None:
        await self._usable_pools()

    async def offers(self, listed: Market | None) -> Offers:
        pools = await self._usable_pools()
        answers = await asyncio.gather(*(self.survey(_keys(pool)) for pool in pools.values()))
        hosts, notes = [], []
        for pool, (surveys, silent) in zip(pools, answers, strict=True):
            hosts += [survey.as_host(pool, self.holds_many_nodes) for survey in surveys]
            notes += [f"Host {name} of pool {pool} is left out: {cause}." for name, cause in silent.items()]
            notes += [
                f"No GPUs are offered on {survey.name}: {survey.hardware.trouble}"
                for survey in surveys
                if survey.hardware.trouble
            ]
        return Offers(HostMarket(self.name, self.capabilities, hosts), notes)

    def volumes(self) -> Volumes:
        return PoolFolders(self)

    async def regions(self) -> list[str | None]:
        return list(await self._pools_that_are_up())

    async def hosts_in(self, region: str | None) -> dict[str, dict[str, Any]]:
        pool = (await self._usable_pools()).get(region or "")
        return _keys(pool) if pool else {}

    async def site_of(self, key: dict[str, Any]) -> Site:
        return Site(transport=self.context.ssh.transport(await self._target(key)), is_shared=True)

    async def pools_up(self, pool: str | None, file: str | None) -> list[HostInfo]:
        path = Path(file) if file else find_settings_file(_FILE_NAME)
        if path is None:
            raise NotFoundError(
                f"There is no {self.context.home / _FILE_NAME}.",
                "List your machines there, as in `lab: {user: me, hosts: [10.0.0.1]}`, or use -f FILE.",
            )
        reports: list[HostInfo] = []
        for chosen in _chosen(load_node_pools(path), pool, f"in {path}"):
            keys = {name: {**key, "pool": None} for name, key in _keys(chosen).items()}
            surveys, silent = await self.survey(keys, seconds=None)
            found = {survey.name: _describe(survey) for survey in surveys}
            reports += (
                HostInfo(pool=chosen.name, host=name, ok=name in found, detail=(found | silent)[name])
                for name in keys
            )
            if surveys:
                await self.context.notebook.put(_POOLS_UP, chosen.name, os.path.abspath(path))
        return reports

    async def pools_down(self, pool: str | None, in_use: dict[str, list[str]]) -> list[HostInfo]:
        path = find_settings_file(_FILE_NAME)
        known = {name: NodePool(name, ()) for name in await self.context.notebook.read(_POOLS_UP)}
        with contextlib.suppress(AnyskyError):
            # Pools that never came up count too: one of their hosts may have been pinned.
            known = known | (load_node_pools(path) if path else {}) | await self._pools_that_are_up()
        pools = _chosen(known, pool, "set up")
        if busy := [name for each in pools for name in in_use.get(each.name, [])]:
            raise InvalidInputError(
                f"These clusters still use the pool: {', '.join(busy)}.",
                f"Run `anysky down {' '.join(busy)}` first, with --purge for one whose host is gone.",
            )
        leaving = [(each.name, name, key) for each in pools for name, key in _keys(each).items()]
        reports = await asyncio.gather(*(self._leave(*host) for host in leaving))
        for each in pools:
            await self.context.notebook.put(_POOLS_UP, each.name, None)
        return list(reports)

    async def _leave(self, pool: str, name: str, key: dict[str, Any]) -> HostInfo:
        target, detail = await self._target(key), "released"
        try:
            if not await remove_agent(await self.site_of(key)):
                detail = "forgotten; ~/.anysky/host stays, since other nodes or their files are in it"
        except Unreachable as error:
            detail = f"forgotten, but ~/.anysky/host may be left on it: {error}"
        self.context.ssh.drop(target)
        with contextlib.suppress(Unreachable):
            await forget_pin(target, self.context.notebook)
        return HostInfo(pool=pool, host=name, ok=True, detail=detail)

    async def _pools_that_are_up(self) -> dict[str, NodePool]:
        """Read afresh each time, so that an edit of the file needs no restart."""
        files = await self.context.notebook.read(_POOLS_UP)
        loaded = {file: load_node_pools(Path(file)) for file in set(files.values()) if os.path.exists(file)}
        return {name: loaded[file][name] for name, file in files.items() if name in loaded.get(file, {})}

    async def _usable_pools(self) -> dict[str, NodePool]:
        try:
            pools = await self._pools_that_are_up()
        except AnyskyError as error:
            raise CredentialsError(error.message) from error
        if not pools:
            if find_settings_file(_FILE_NAME):
                raise CredentialsError("no node pool is up: run `anysky ssh up`")
            raise NotSetUp(
                f"no node pool is up: list your machines in {_FILE_NAME}, then run `anysky ssh up`"
            )
        allowed = self.account.config.get("ssh.allowed_node_pools")
        pools = {name: pool for name, pool in pools.items() if allowed is None or name in allowed}
        if not pools:
            raise CredentialsError("no node pool that is up is in `ssh.allowed_node_pools`")
        return pools

    async def _target(self, key: dict[str, Any]) -> SshTarget:
        """With today's login from the pool file, or else the one that the cluster was made with."""
        with contextlib.suppress(AnyskyError):
            if key["pool"] and (pool := (await self._pools_that_are_up()).get(key["pool"])):
                key = _keys(pool).get(key["name"], key)
        host = msgspec.convert(key["login"], PoolHost)
        return SshTarget(
            host=host.address,
            port=host.port,
            user=host.user,
            identity_file=host.identity_file,
            password=host.password,
            jump=host.jump_host,
            home=self.account.variables.get("HOME"),
            agent_socket=self.account.variables.get("SSH_AUTH_SOCK"),
            timeout=self.account.config.get("provision.ssh_timeout", 10),
        )


def _keys(pool: NodePool) -> dict[str, dict[str, Any]]:
    def name(host: PoolHost) -> str:
        port = f":{host.port}" if host.port else ""
        return host.address + port + (f" via {host.jump_host}" if host.jump_host else "")

    return {
        name(host): {"pool": pool.name, "name": name(host), "login": msgspec.to_builtins(host)}
        for host in pool.hosts
    }


def _chosen(pools: dict[str, NodePool], name: str | None, where: str) -> list[NodePool]:
    matching = [pool for pool in pools.values() if name is None or pool.name.lower() == name.lower()]
    if not matching:
        what = f"No pool named {name}" if name else "No pool"
        raise NotFoundError(f"{what} is {where}.", f"There are: {', '.join(pools)}." if pools else None)
    return matching


def _describe(survey: Survey) -> str:
    hardware = survey.hardware
    cards = Counter(canonical_name(card.model, card.memory_gb) for card in hardware.cards)
    parts = [f"{hardware.cpus} vCPUs", f"{hardware.memory_gb:.0f} GB", hardware.arch]
    parts += [f"{name}:{count}" for name, count in cards.items()]
    return ", ".join(parts + ([hardware.trouble] if hardware.trouble else []))
