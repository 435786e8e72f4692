"""What pages ask providers. The answers are remembered, since pages are loaded every few seconds."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, TypeVar

from anysky.api.accelerators import AcceleratorListing, AcceleratorQuery
from anysky.api.money import Orphans
from anysky.api.records import ProviderCheck
from anysky.errors import AnyskyError
from anysky.providers.contract import Account
from anysky.server.access.admission import caller_for
from anysky.server.assembly import Services

T = TypeVar("T")


class Answer(NamedTuple, Generic[T]):
    """With neither, the providers have not answered yet."""

    value: T | None
    trouble: str | None = None


def account(services: Services) -> Account:
    return services.intake.account(caller_for(services, services.process_state.operator))


async def providers(services: Services) -> Answer[list[ProviderCheck]]:
    return await _recalled(services, "providers", 120, lambda own: services.marketplace.check(own, []))


async def orphans(services: Services) -> Answer[Orphans]:
    return await _recalled(services, "orphans", 600, services.orphans.search)


async def accelerators(services: Services) -> Answer[AcceleratorListing]:
    """Also those of the providers that are enabled, and that plans use only when they are named."""

    async def ask(own: Account) -> AcceleratorListing:
        listing = await services.marketplace.accelerators(own, AcceleratorQuery(all_models=True))
        enabled = {each.name for each in (await providers(services)).value or () if each.enabled}
        for name in sorted(
            enabled & {*services.world.providers.names} - {each.cloud for each in listing.offers}
        ):
            with contextlib.suppress(AnyskyError):
                more = await services.marketplace.accelerators(
                    own, AcceleratorQuery(cloud=name, all_models=True)
                )
                listing.offers += more.offers
        return listing

    return await _recalled(services, "gpus", 15, ask)


async def _recalled(
    services: Services, what: str, seconds: float, ask: Callable[[Account], Awaitable[T]]
) -> Answer[T]:
    async def answer() -> Answer[T]:
        try:
            return Answer(await ask(account(services)))
        except AnyskyError as error:
            return Answer(None, error.one_line)

    visitor = services.visitor
    key = what, visitor.workspace.name, visitor.is_remote
    return await services.process_state.recall(key, seconds, answer) or Answer(None)
