"""Asking about costs and orphaned machines."""

from anysky.api import calls
from anysky.api.money import CostRow, Grouping, Orphans, Spending
from anysky.client.transport.connection import caller, get, path, post


def cost_report(by: Grouping, days: float | None) -> list[CostRow]:
    return get(path("costs", by=by, days=days or None), list[CostRow])


def spending() -> Spending:
    return get(path("spending"), Spending)


def orphans() -> Orphans:
    return post(path("orphans"), calls.Call(caller=caller()), Orphans)
