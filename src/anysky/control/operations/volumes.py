"""The wishes for a volume that outlasts clusters: `apply` and `delete`."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from anysky.api.calls import Caller, Wish
from anysky.api.plans import Offer
from anysky.api.records import RequestInfo
from anysky.api.volumes import ApplyVolumeWish, DeleteVolumeWish, VolumePreview
from anysky.control import views
from anysky.control.credentials import renewed
from anysky.control.money import budget
from anysky.control.operations.intake import Intake, check_request_id
from anysky.control.volumes import answers, claims
from anysky.control.volumes.stored import facts_of, new_order, new_row
from anysky.errors import AnyskyError, InvalidInputError, NotSupportedError, VolumeInUseError
from anysky.providers.contract import Account, Provider
from anysky.providers.errors import BadRequest, ProviderError
from anysky.providers.volumes import Terms, volumes_of
from anysky.spec.infra import parse_infra
from anysky.spec.names import check_volume_name
from anysky.spec.resources import ResourceSpec
from anysky.spec.storage import VolumeSpec
from anysky.spec.volumes import Pin
from anysky.state import events, requests, volumes
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.rows import Request
from anysky.state.scope import EVERYTHING
from anysky.state.vault import Vault
from anysky.state.volumes import Volume


class _Draft(NamedTuple):
    volume: Volume
    terms: Terms


async def preview(intake: Intake, caller: Caller, spec: VolumeSpec) -> VolumePreview:
    if there := await intake.world.database.run(lambda tx: _already_listed(tx, spec)):
        return VolumePreview(str(there.pin), there.hourly_cost, True, [])
    (volume, terms), caps = await _draft(intake, caller, spec), intake.budget()
    await intake.world.database.run(lambda tx: _admit(tx, caps, volume, terms))
    return VolumePreview(str(volume.pin), volume.hourly_cost or terms.hourly_cost, False, list(terms.notes))


async def apply(intake: Intake, wish: ApplyVolumeWish) -> RequestInfo:
    return await intake.once(answers.APPLY, wish, lambda: _apply(intake, wish))


async def _apply(intake: Intake, wish: ApplyVolumeWish) -> RequestInfo:
    spec, caps = wish.volume, intake.budget()
    is_listed = await intake.world.database.run(lambda tx: _already_listed(tx, spec))
    draft = None if is_listed else await _draft(intake, wish.caller, spec)

    def store(tx: Transaction) -> Volume:
        if there := _already_listed(tx, spec):
            if there.state == "ready":
                events.record(tx, there.id, "done", f"Volume {spec.name} is there already")
            return there
        if draft is None:
            raise AnyskyError(f"Volume {spec.name} has just been deleted.", "Apply it again.")
        volume = draft.volume
        _admit(tx, caps, *draft)
        event: Event = ("step", f"Making volume {spec.name} on {volume.pin}")
        if spec.use_existing:
            event = ("done", f"Volume {spec.name} is ready: it is {volume.id_at_provider} on {volume.pin}")
        volumes.add(tx, volume, event)
        return volume

    return await _accept(intake, answers.APPLY, spec.name, wish, store)


async def delete(intake: Intake, name: str, wish: DeleteVolumeWish) -> RequestInfo:
    def store(tx: Transaction) -> Volume:
        volume = claims.existing(tx, name)
        tx.scope.require_own(volume, f"Volume {name}")
        _refuse_if_in_use(tx, intake.world.vault, volume)
        if volume.spec.use_existing:
            kept = f"Volume {name} is forgotten. anysky did not make {volume.id_at_provider}, so that stays"
            return volumes.change(tx, volume, ("done", kept), state="gone")
        event: Event = ("step", f"Deleting volume {name}, as {wish.caller.user} asked")
        purge = wish.purge or volume.purge
        return volumes.change(tx, volume, event, state="deleting", trouble=None, purge=purge)

    return await _accept(intake, answers.DELETE, name, wish, store)


async def _accept(
    intake: Intake, verb: str, name: str, wish: Wish, store: Callable[[Transaction], Volume]
) -> RequestInfo:
    def record(tx: Transaction) -> Request:
        if earlier := requests.repeated(tx, wish.request_id, verb):
            return earlier
        before = volumes.find(tx, name)
        first_event = events.last_sequence(tx, before.id) if before else 0
        volume = store(tx)
        sealed = renewed(intake.world.vault, volume.sealed_variables, wish.caller.variables)
        volume = volumes.change(tx, volume, None, sealed_variables=sealed)
        request = Request(
            id=wish.request_id,
            name=verb,
            owner=wish.caller.user,
            workspace=volume.workspace,
            cluster_id=volume.id,
            cluster_name=name,
            settings_version=0,
            first_event=first_event,
            created_at=tx.now,
        )
        requests.add(tx, request)
        answers.answer(tx, volume)
        tx.touched.add(volumes.CHANGES)
        return request

    check_request_id(wish.request_id)
    return views.request_info(await intake.world.database.run(record))


async def _draft(intake: Intake, caller: Caller, spec: VolumeSpec) -> _Draft:
    check_volume_name(spec.name)
    world = intake.world
    provider, asked = _provider_for(intake, intake.account(caller), spec)
    with _explaining(spec, provider):
        driver, order = volumes_of(provider), new_order(world, spec, caller.user, asked, lasts=True)
        terms, identity = driver.terms(spec, lasts=True), await provider.identify()
        placed = await driver.place(order, None)
        volume = replace(new_row(world, provider, identity, order, placed), workspace=caller.workspace)
        if not spec.use_existing:
            return _Draft(volume, terms)
        seen = await driver.look(dataclasses.replace(order, placement=placed.placement))
        if seen is None or seen.state in ("broken", "deleting"):
            raise BadRequest(seen.reason or f"it is {seen.state}" if seen else "it is not there")
    if spec.size and spec.size != seen.size:
        terms = dataclasses.replace(
            terms, notes=[*terms.notes, "`size` has no effect on a volume that exists."]
        )
    return _Draft(replace(volume, state="ready", **facts_of(seen)), terms)


def _provider_for(intake: Intake, account: Account, spec: VolumeSpec) -> tuple[Provider, Pin]:
    providers = intake.world.providers

    def can_have_it(name: str | None) -> bool:
        return name is not None and providers.has_volumes(name, spec.type, account)

    cloud, region, zone = parse_infra(spec.infra or account.config.get("infra") or "*")
    if not can_have_it(cloud):
        able = list(filter(can_have_it, providers.names))
        if not able:
            raise NotSupportedError(f"This version of anysky has no driver for volumes of type {spec.type}.")
        if spec.infra is None:
            cloud = region = zone = None
        if cloud or len(able) > 1:
            problem = f"cannot be on {cloud}" if cloud else "needs an `infra`"
            raise InvalidInputError(f"A volume of type {spec.type} {problem}.", f"Use {' or '.join(able)}.")
        cloud = able[0]
    assert cloud is not None
    if cloud not in (account.config.get("allowed_clouds") or [cloud]):
        raise InvalidInputError(f"{cloud} is not in the config's `allowed_clouds`.")
    return providers.open(cloud, account), Pin(cloud, region, zone)


@contextlib.contextmanager
def _explaining(spec: VolumeSpec, provider: Provider) -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        kind = InvalidInputError if isinstance(error, BadRequest) else AnyskyError
        doing = f"{'use' if spec.use_existing else 'make'} volume {spec.name} on {provider.name}"
        raise kind(f"Cannot {doing}: {error.message.rstrip('.')}.", error.hint) from error


def _already_listed(tx: Transaction, spec: VolumeSpec) -> Volume | None:
    """Raises if the name stands for another volume than `spec` describes."""
    there = volumes.find(tx, spec.name)
    if there is None:
        return None
    tx.scope.require_here(there, f"Volume {spec.name}")
    if there.state == "deleting" or there.cluster_id:
        why = "belongs to a cluster" if there.cluster_id else "is being deleted"
        raise AnyskyError(f"Volume {spec.name} {why}.", "Use another name.")
    differing = [
        name
        for name in spec.__struct_fields__
        if name != "infra" and getattr(spec, name) != getattr(there.spec, name)
    ]
    cloud, region, zone = parse_infra(spec.infra or "*")
    if spec.infra != there.spec.infra and not there.pin.narrow(ResourceSpec(cloud, region, zone)):
        differing.append("infra")
    if differing:
        raise InvalidInputError(
            f"Volume {spec.name} exists with another `{differing[0]}`, which cannot be changed.",
            "Use another name, or delete it first.",
        )
    if there.state == "ready" and there.trouble:
        hint = "`anysky volumes ls --refresh` asks again. To make a new one, delete this one first."
        raise AnyskyError(f"Volume {spec.name} is listed, but {there.trouble}.", hint)
    return there


def _admit(tx: Transaction, caps: budget.Budget, volume: Volume, terms: Terms) -> None:
    if not volume.spec.use_existing:
        price = Offer(
            cloud=volume.pin.cloud,
            region=volume.pin.region,
            zone=volume.pin.zone,
            instance_type=None,
            accelerators=None,
            use_spot=False,
            hourly_cost=0,
            disk_hourly_cost=terms.hourly_cost,
        )
        budget.admitted(tx, caps, [price], budget.Demand(volume.workspace, 0))
        return
    # Under two names it could be deleted, or attached, while it is in use.
    same = (volume.pin, volume.identity, volume.id_at_provider)
    for other in volumes.listed(tx.within(EVERYTHING)):
        if (other.pin, other.identity, other.id_at_provider) == same:
            where = f"as volume {other.name}" if tx.scope.seen(other) else "in another workspace"
            raise InvalidInputError(f"{volume.id_at_provider} is listed already, {where}.")


def _refuse_if_in_use(tx: Transaction, vault: Vault, volume: Volume) -> None:
    users = claims.users(tx).get(volume.id, [])
    if volume.cluster_id:
        hint = f"It goes with `anysky down {users[0]}`." if users else "It is being deleted."
        raise VolumeInUseError(f"Volume {volume.name} belongs to a cluster.", hint)
    if keeper := claims.keeper_that_needs(tx, vault, volume.name):
        raise VolumeInUseError(f"Volume {volume.name} is in use by {keeper}.", "That must end first.")
    if users:
        raise VolumeInUseError(
            f"Volume {volume.name} is in use by {', '.join(users)}.",
            f"Run `anysky down {' '.join(users)}` first: a stopped cluster keeps its volumes.",
        )
