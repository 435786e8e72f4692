"""Finds out before a launch whether its places can mount buckets."""

import asyncio

from anysky.api.buckets import BucketMount
from anysky.api.plans import Offer
from anysky.errors import NotSupportedError
from anysky.providers.contract import Account
from anysky.providers.errors import ProviderError
from anysky.providers.fuse import FuseTrouble, MayLackFuse
from anysky.providers.registry import Providers

_FOLDER_STORE = "local"  # its buckets are shown as links
_FIX = "`mode: COPY` needs no FUSE."


async def notes_on_fuse(
    providers: Providers, account: Account, offers: list[Offer], mounts: list[BucketMount]
) -> list[str]:
    """Raises if none of the places can."""
    if not any(each.mode != "COPY" and each.location.store != _FOLDER_STORE for each in mounts):
        return []

    async def ask(offer: Offer) -> FuseTrouble | None:
        provider = providers.open(offer.cloud, account)
        try:
            return await provider.fuse_trouble(offer) if isinstance(provider, MayLackFuse) else None
        except ProviderError as error:
            return FuseTrouble(f"it could not be checked ({error.message})", is_certain=False)

    places = {f"{offer.cloud}/{offer.region}" if offer.region else offer.cloud: offer for offer in offers}
    troubles = dict(zip(places, await asyncio.gather(*map(ask, places.values())), strict=True))
    notes = [
        f"Buckets {'cannot' if trouble.is_certain else 'may not'} be mounted on {place}: {trouble.cause}."
        for place, trouble in troubles.items()
        if trouble
    ]
    if all(trouble and trouble.is_certain for trouble in troubles.values()):
        raise NotSupportedError("\n".join(notes), _FIX)
    return [f"{note} {_FIX}" for note in notes]
