"""Where capacity was missing a moment ago, so that no launch has to find that out again."""

import sqlalchemy as sa

from anysky.api.plans import Offer
from anysky.state.database import Transaction
from anysky.state.tables import shortages

MEMORY_SECONDS = 180.0
EVERYWHERE = "*"


def places(offer: Offer, identity: str, num_nodes: int) -> dict[str, str]:
    """For each scope that a refusal can have, the place that it would rule out."""
    account = f"{offer.cloud}|{identity}"
    # A refusal of many machines says nothing about fewer.
    machines = f"{num_nodes}x{offer.instance_type}|{offer.accelerators}|{offer.use_spot}"
    return {
        "zone": f"{account}|{offer.region}|{offer.zone}|{machines}",
        "type": f"{account}|{offer.region}|{machines}",
        "region": f"{account}|{offer.region}",
        "account": account,
        "everywhere": EVERYWHERE,
    }


def remember(tx: Transaction, place: str, cause: str) -> None:
    tx.connection.execute(
        shortages.delete().where((shortages.c.place == place) | (shortages.c.expires_at < tx.now))
    )
    tx.connection.execute(
        shortages.insert(), {"place": place, "cause": cause, "expires_at": tx.now + MEMORY_SECONDS}
    )


def younger_than(tx: Transaction, seconds: float) -> dict[str, str]:
    newest = tx.now + MEMORY_SECONDS  # any that is later dates from before the clock was set back
    recent = (shortages.c.expires_at > newest - seconds) & (shortages.c.expires_at <= newest)
    rows = tx.connection.execute(sa.select(shortages).where(recent))
    return {row.place: row.cause for row in rows}
