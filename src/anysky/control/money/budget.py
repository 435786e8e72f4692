"""Hourly and monthly caps: where spending stands against them, and what they still admit."""

import datetime
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from anysky.api.money import Spending
from anysky.api.plans import Offer, dollars
from anysky.control.money import quotas
from anysky.errors import BudgetExceededError
from anysky.spec.config import Config
from anysky.state import clusters, usage
from anysky.state.database import Transaction
from anysky.state.rows import Cluster
from anysky.state.scope import EVERYTHING, Scope
from anysky.state.team import workspaces
from anysky.state.team.workspaces import Workspace

ROUNDING = 1e-9


class Budget(msgspec.Struct, frozen=True):
    hourly: float | None = None
    monthly: float | None = None
    warn_at_percent: float = 80
    on_limit: Literal["warn", "refuse", "stop"] = "refuse"
    delete_unstoppable: bool = False
    workspace: str | None = None  # whose spending it caps; None is everyone's

    @classmethod
    def of(cls, config: Config, workspace: str | None = None) -> "Budget":
        given = {key: value for key, value in config.get("budget", {}).items() if value is not None}
        return msgspec.convert({**given, "workspace": workspace}, cls)

    @classmethod
    def of_workspace(cls, workspace: Workspace) -> "Budget":
        return cls.of(Config(workspace.settings), workspace.name)

    @property
    def has_caps(self) -> bool:
        return self.hourly is not None or self.monthly is not None

    @property
    def title(self) -> str:
        return "budget" if self.workspace is None else f"budget of workspace {self.workspace}"

    def counting(self, tx: Transaction) -> Transaction:
        """In which just the spending that it caps is found."""
        return tx.within(EVERYTHING if self.workspace is None else Scope(visible=frozenset([self.workspace])))

    def level(self, amount: float, cap: float | None) -> Literal["near", "reached"] | None:
        if cap is None or not amount or amount < cap * self.warn_at_percent / 100 - ROUNDING:
            return None
        return "reached" if amount >= cap - ROUNDING else "near"


def month_around(moment: float) -> tuple[float, float]:
    """The calendar month in UTC, as clouds bill it."""
    day = datetime.datetime.fromtimestamp(moment, datetime.UTC)
    first = day.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return first.timestamp(), (first + datetime.timedelta(days=32)).replace(day=1).timestamp()


class Demand(NamedTuple):
    """Where something would be paid for, and how many nodes it has. A volume has none."""

    workspace: str
    num_nodes: int
    restarting: str | None = None  # the cluster, if it is there already

    @classmethod
    def to_restart(cls, cluster: Cluster) -> "Demand":
        return cls(cluster.workspace, cluster.num_nodes, cluster.id)


def spending(tx: Transaction, budget: Budget) -> Spending:
    tx, whose = budget.counting(tx), "" if budget.workspace is None else f"In workspace {budget.workspace}, "
    hourly, month = usage.hourly_rate(tx), usage.spent_since(tx, month_around(tx.now)[0])
    warnings = []
    if budget.hourly is not None and budget.level(hourly, budget.hourly):
        warnings.append(
            f"{whose}{dollars(hourly)} an hour is being spent, "
            f"of an hourly budget of {dollars(budget.hourly)}."
        )
    if budget.monthly is not None and budget.level(month, budget.monthly):
        warnings.append(
            f"{whose}{dollars(month)} of the monthly budget of {dollars(budget.monthly)} is spent."
        )
    return Spending(
        hourly_cost=round(hourly, 6),
        month_cost=round(month, 6),
        hourly_budget=budget.hourly,
        monthly_budget=budget.monthly,
        warnings=warnings,
    )


def admitted(tx: Transaction, caps: Budget, offers: Sequence[Offer], demand: Demand) -> list[Offer]:
    """Those within the server's caps, and the workspace's caps and quota. Raises if there is none."""
    workspace = _workspace(tx, demand.workspace)
    offers = quotas.admitted(tx, workspace, offers, demand.num_nodes, demand.restarting)
    for budget in (Budget.of_workspace(workspace), caps):
        offers = _within(budget.counting(tx), budget, offers, demand.restarting)
    return list(offers)


def warnings_for(tx: Transaction, caps: Budget, offer: Offer, workspace: str) -> list[str]:
    """What someone should hear before they start paying for `offer`."""
    budgets = (Budget.of_workspace(_workspace(tx, workspace)), caps)
    return [text for budget in budgets for text in _warnings(tx, budget, offer)]


def _workspace(tx: Transaction, name: str) -> Workspace:
    return workspaces.find(tx, name) or Workspace(name=name)


def _within(tx: Transaction, budget: Budget, offers: Sequence[Offer], restarting: str | None) -> list[Offer]:
    """What costs nothing is always admitted."""
    if budget.on_limit == "warn" or not (offers and budget.has_caps):
        return list(offers)
    room, cause = _room(tx, budget, restarting)
    fitting = [offer for offer in offers if offer.full_hourly_cost <= room + ROUNDING]
    if not fitting:
        cheapest = min(offer.full_hourly_cost for offer in offers)
        raise BudgetExceededError(
            f"The {budget.title} has no room for {dollars(cheapest)} an hour, with disks: {cause}.",
            "Stop or delete other clusters, or "
            + ("ask an administrator to raise it." if budget.workspace else "raise `budget` in config.yaml."),
        )
    return fitting


def _warnings(tx: Transaction, budget: Budget, offer: Offer) -> list[str]:
    if not (offer.full_hourly_cost and budget.has_caps):
        return []
    now = spending(tx, budget)
    total = now.hourly_cost + offer.full_hourly_cost
    if budget.hourly is None or not budget.level(total, budget.hourly):
        return now.warnings
    cap = dollars(budget.hourly)
    return [*now.warnings, f"This brings spending to {dollars(total)} an hour, of a budget of {cap}."]


def _room(tx: Transaction, budget: Budget, leaving_out: str | None) -> tuple[float, str]:
    if budget.monthly is not None and (month := spending(tx, budget).month_cost) >= budget.monthly - ROUNDING:
        return 0, f"{dollars(month)} of this month's {dollars(budget.monthly)} is spent"
    if budget.hourly is None:
        return math.inf, ""
    committed = _committed(tx, leaving_out)
    return max(
        0, budget.hourly - committed
    ), f"{dollars(committed)} of the hourly {dollars(budget.hourly)} is taken"


def _committed(tx: Transaction, leaving_out: str | None) -> float:
    """A cluster on its way up counts at the most that it may come to cost, so that launches cannot race."""
    total = usage.hourly_rate(tx) - (usage.hourly_rate(tx, leaving_out) if leaving_out else 0)
    for cluster in clusters.on_their_way_up(tx):
        if cluster.id != leaving_out:
            group = None if cluster.search else clusters.group_in_use(tx, cluster.id)
            possible = cluster.search.offers if cluster.search else [group.offer] if group else []
            most = max((offer.full_hourly_cost for offer in possible), default=0)
            total += max(0, most - usage.hourly_rate(tx, cluster.id))
    return total
