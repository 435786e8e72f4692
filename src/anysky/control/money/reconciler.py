"""The money reconciler: enforces budgets and `max_cost`, and deletes what has been stopped long enough."""

import contextlib
from collections.abc import Callable

from anysky.api.plans import dollars
from anysky.api.statuses import ClusterStatus
from anysky.control import outcomes
from anysky.control.machines import can_stop
from anysky.control.money import budget as budgets
from anysky.control.money import deadlines
from anysky.control.money.budget import Budget
from anysky.control.world import World
from anysky.errors import AnyskyError
from anysky.spec.config import Config
from anysky.state import clusters, events, usage
from anysky.state.clusters import HEARD_SECONDS
from anysky.state.database import Transaction
from anysky.state.leases import Lease
from anysky.state.rows import IN_USE, Cluster, Ending, Group
from anysky.state.team import workspaces

BUDGET = "budget"  # the object that this reconciler holds the lease of, and writes its events to
_DOUBT_PAUSE_SECONDS = 5.0
# A timer does not count the time that a laptop sleeps.
_LONGEST_WAIT_SECONDS = 600.0


def ledger_of(workspace: str | None) -> str:
    """Where the events of a workspace's budget go, or those of the server's."""
    return BUDGET if workspace is None else f"{BUDGET}/{workspace}"


class MoneyReconciler:
    def __init__(
        self,
        world: World,
        lease: Lease,
        own_config: Callable[[], Config],
        wake_cluster: Callable[[str], None],
    ) -> None:
        self._world = world
        self._lease = lease
        self._own_config = own_config
        self._wake_cluster = wake_cluster
        self._budget: Budget | None = None
        self._doubt_since: float | None = None

    async def step(self) -> float | None:
        # A config that is being edited lifts no cap; the next command says what is wrong with it.
        with contextlib.suppress(AnyskyError):
            self._budget = Budget.of(self._own_config())
        if not await self._lease.run(self._has_work):
            self._doubt_since = None
            return None
        if await self._is_in_doubt():
            return _DOUBT_PAUSE_SECONDS
        done = await self._lease.run(lambda tx: _Round(tx, self._world, self._budget).run())
        for cluster_id in done.changed:
            self._wake_cluster(cluster_id)
        if not done.due:
            return None
        return min(max(min(done.due) - self._world.now(), 0.05), _LONGEST_WAIT_SECONDS)

    def _has_work(self, tx: Transaction) -> bool:
        return bool(_with_caps(tx, self._budget)) or clusters.any_has_money_limit(tx)

    async def _is_in_doubt(self) -> bool:
        """After a sleep or a restart, nodes that seem to be spending may have left long ago."""

        def has_unheard_nodes(tx: Transaction) -> bool:
            silent = clusters.groups_unheard_since(tx, tx.now - 2 * HEARD_SECONDS)
            return any(
                each.offer.hourly_cost and clusters.get(tx, each.cluster_id).may_release_itself
                for each in silent
            )

        now = self._world.now()
        if not await self._lease.run(has_unheard_nodes):
            self._doubt_since = None
            return False
        self._doubt_since = self._doubt_since or now
        return now - self._doubt_since < 2 * HEARD_SECONDS

    async def report_fault(self, error: Exception) -> None:
        await self._lease.run(lambda tx: events.record(tx, BUDGET, "warning", f"A check failed: {error}"))

    def close(self) -> None:
        """It holds nothing."""


def _with_caps(tx: Transaction, of_server: Budget | None) -> list[Budget]:
    found = [of_server, *map(Budget.of_workspace, workspaces.every(tx).values())]
    return [budget for budget in found if budget and budget.has_caps]


class _Round:
    def __init__(self, tx: Transaction, world: World, budget: Budget | None) -> None:
        self._tx = tx
        self._world = world
        self._is_budget_known = budget is not None
        self._budgets = _with_caps(tx, budget)
        self.changed: list[str] = []
        self.due: list[float] = []

    def run(self) -> "_Round":
        tx = self._tx
        for budget in self._budgets:
            self._warn(budget)
        stopping = {each: self._month_runs_out_at(each) for each in self._budgets if each.on_limit == "stop"}
        watched = clusters.living(tx) if stopping else clusters.with_money_limits(tx)
        groups = {group.cluster_id: group for group in clusters.groups_in(tx, *IN_USE)} if watched else {}
        running = []
        for cluster in watched:
            group = groups.get(cluster.id)
            if group is not None and cluster.status == ClusterStatus.STOPPED:
                self._delete_when_due(cluster, group)
            elif group is not None and cluster.wanted == "up":
                ends = (at for each, at in stopping.items() if at and self._may_end(each, cluster, group))
                if self._is_budget_known:
                    cluster = self._pass_on(cluster, min(ends, default=None))
                if not self._end_when_due(cluster, group):
                    running.append((cluster, group))
        for budget in stopping:
            running = self._shed(running, budget)
        return self

    def _warn(self, budget: Budget) -> None:
        """Once for each change of level, and for the monthly cap once a month."""
        tx, (month_start, month_end) = budget.counting(self._tx), budgets.month_around(self._tx.now)
        now, ledger = budgets.spending(tx, budget), ledger_of(budget.workspace)
        told = events.after(tx, ledger, 0)
        for name, amount, cap in (
            ("hourly", now.hourly_cost, budget.hourly),
            ("monthly", now.month_cost, budget.monthly),
        ):
            if cap is None:
                continue
            subject, level = f"The {name} {budget.title}", budget.level(amount, cap)
            state = {None: "has room", "near": "is nearly reached", "reached": "is reached"}[level]
            news = f"{subject} of {dollars(cap)} {state}"
            since = month_start if name == "monthly" else 0
            last = next(
                (e.message for e in reversed(told) if e.message.startswith(subject) and e.time >= since), None
            )
            if not last.startswith(news) if last else level:
                events.record(tx, ledger, "warning" if level else "note", f"{news}: {dollars(amount)}")
        if budget.monthly is not None and now.hourly_cost:
            spans = usage.spans_since(tx, month_start)
            marks = (budget.monthly * budget.warn_at_percent / 100, budget.monthly)
            moments = (usage.moment_of_reaching(spans, mark, month_start) for mark in marks)
            self.due += [month_end, *(moment + 1 for moment in moments if moment and moment >= tx.now - 1)]

    def _month_runs_out_at(self, budget: Budget) -> float | None:
        """In this month or the next, since the server may be off when the month turns."""
        if budget.monthly is None:
            return None
        start, end = budgets.month_around(self._tx.now)
        spans = usage.spans_since(budget.counting(self._tx), start)
        for opening, closing in ((start, end), budgets.month_around(end)):
            moment = usage.moment_of_reaching(spans, budget.monthly, opening)
            if moment is not None and moment < closing:
                return round(moment, 3)
        return None

    def _may_end(self, budget: Budget, cluster: Cluster, group: Group) -> bool:
        """A budget deletes nothing unless the user has said that it may."""
        if budget.workspace not in (None, cluster.workspace) or not group.offer.hourly_cost:
            return False
        is_given_up = budget.delete_unstoppable or bool(cluster.autostop and cluster.autostop.down)
        return is_given_up or can_stop(self._world, group.offer)

    def _pass_on(self, cluster: Cluster, moment: float | None) -> Cluster:
        if moment == cluster.budget_ends_at:
            return cluster
        self.changed.append(cluster.id)
        return clusters.change(self._tx, cluster, None, budget_ends_at=moment)

    def _end_when_due(self, cluster: Cluster, group: Group) -> bool:
        deadline = deadlines.deadline_of(self._tx, self._world, cluster, group.offer)
        if deadline is None:
            return False
        if deadline["at"] > self._tx.now:
            self.due.append(deadline["at"])
            return False
        self._end(cluster, group, deadline["cause"])
        return True

    def _shed(self, running: list[tuple[Cluster, Group]], budget: Budget) -> list[tuple[Cluster, Group]]:
        """Returns those that stay. The newest go first. Those that are leaving count only for disks."""
        if (cap := budget.hourly) is None:
            return running
        staying = {group.name for _, group in running}
        spans = usage.open_spans(budget.counting(self._tx))
        rate = sum(span.rate if span.group_name in staying else span.disk_rate for span in spans)
        node_rates = {span.group_name: span.node_rate for span in spans}
        for cluster, group in running:
            if rate > cap + budgets.ROUNDING and self._may_end(budget, cluster, group):
                self._end(cluster, group, f"spending is over the hourly {budget.title} of {dollars(cap)}")
                rate -= node_rates.get(group.name, 0)
                staying.remove(group.name)
        return [(cluster, group) for cluster, group in running if group.name in staying]

    def _end(self, cluster: Cluster, group: Group, cause: str) -> None:
        # One that never came up holds nothing of the user's.
        deletes = deadlines.ends_in_deletion(self._world, cluster, group.offer) or not cluster.up_generation
        outcomes.want(
            self._tx,
            cluster,
            "down" if deletes else "stopped",
            Ending(cause, may_salvage=True),
            automatic=True,
        )
        news = f"{'Deleting' if deletes else 'Stopping'} {cluster.name}: {cause}"
        events.record(self._tx, ledger_of(cluster.workspace), "warning", news)
        self.changed.append(cluster.id)

    def _delete_when_due(self, cluster: Cluster, group: Group) -> None:
        if cluster.down_after is None:
            return
        moment = group.stopped_at + cluster.down_after
        if moment > self._tx.now:
            self.due.append(moment)
            return
        outcomes.take_down(self._tx, cluster, "it has been stopped for as long as its `down_after` allows")
        self.changed.append(cluster.id)
