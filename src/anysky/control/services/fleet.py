"""A service's replicas within one transaction, and the moves that each can make."""

from anysky.api.plans import Offer
from anysky.api.services import ReplicaStatus
from anysky.control import outcomes
from anysky.control.clusters.keepers import Effects
from anysky.control.coordination.workqueue import backoff
from anysky.planner.replicas import hedging
from anysky.state import clusters, events, services
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.rows import Cluster
from anysky.state.services import Front, Replica, ReplicaState, Version
from anysky.state.vault import Vault

# A version that has served is never given up, but this is how seldom it may come to be tried.
_LONGEST_PAUSE_SECONDS = 1800.0


class Fleet:
    def __init__(self, tx: Transaction, vault: Vault, service_id: str) -> None:
        self.tx = tx
        self.service = services.get(tx, service_id)
        self.versions = services.versions_of(tx, service_id)
        self.replicas = {each.id: each for each in services.replicas_of(tx, service_id)}
        self.clusters = {each.id: clusters.get(tx, each.cluster_id) for each in self.replicas.values()}
        self.groups = {number: clusters.group_in_use(tx, each.id) for number, each in self.clusters.items()}
        self.effects = Effects(follow={each.id for each in self.clusters.values()})
        self.missing: list[Replica] = []  # ready ones that are out of reach, and get replacements
        self._vault = vault
        self._fronts: dict[int, Front] = {}

    def having(self, *states: ReplicaState) -> list[Replica]:
        return [each for each in self.replicas.values() if each.state in states]

    def front(self, number: int) -> Front:
        if number not in self._fronts:
            self._fronts[number] = self._vault.unseal(self.versions[number].sealed_front, Front)
        return self._fronts[number]

    @property
    def has_failed(self) -> bool:
        """The latest version will not start."""
        latest = self.versions[self.service.version]
        return latest.is_hopeless and all(each.version != latest.number for each in self.having("starting"))

    @property
    def in_force(self) -> Version:
        """What new replicas are made from: the latest version, or if that has failed the last that served."""
        proven = [each for each in self.versions.values() if each.has_served]
        return proven[-1] if self.has_failed and proven else self.versions[self.service.version]

    def offer_of(self, replica: Replica) -> Offer | None:
        """Where it is, or is being tried."""
        group, search = self.groups[replica.id], self.clusters[replica.id].search
        if group is not None:
            return group.offer
        return search.offers[search.position] if search and search.position < len(search.offers) else None

    def change(self, event: Event | None, **changes: object) -> None:
        self.service = services.change(self.tx, self.service, event, **changes)

    def change_version(self, number: int, **changes: object) -> None:
        self.versions[number] = services.change_version(self.tx, self.versions[number], **changes)

    def change_replica(self, replica: Replica, event: Event | None, **changes: object) -> Replica:
        changed = services.change_replica(self.tx, self.replicas[replica.id], event, **changes)
        self.replicas[replica.id] = changed
        return changed

    def add(self, replica: Replica, cluster: Cluster, event: Event) -> None:
        services.add_replica(self.tx, replica, event)
        self.replicas[replica.id], self.clusters[replica.id], self.groups[replica.id] = replica, cluster, None
        self.change(None, last_replica_id=replica.id)
        self.effects.wake.add(cluster.id)
        self.effects.follow.add(cluster.id)

    def admit(self, replica: Replica) -> None:
        self.change_replica(replica, ("done", f"Replica {replica.id} is ready"), state="ready")
        if not self.versions[replica.version].has_served:
            self.change_version(replica.version, has_served=True, failures=0, reason=None, not_before=0)

    def drain(self, replica: Replica, reason: str, ending: ReplicaStatus | None = None) -> None:
        """It is given back once the requests inside it have ended."""
        if replica.state == "starting":
            self.dismiss(replica, reason, ending)
        elif replica.state == "ready":
            news = f"Replica {replica.id} takes no more requests: {reason}"
            event: Event = ("warning" if ending else "step", news)
            self._judge(replica, reason, ending)
            self.change_replica(replica, event, state="draining", ending=ending, reason=reason)
            self.effects.due.append(self.tx.now)  # one that took no requests changes no route

    def dismiss(self, replica: Replica, reason: str, ending: ReplicaStatus | None = None) -> None:
        event: Event = ("step", f"Replica {replica.id} is given back")
        if replica.state != "draining":
            fate = (
                "is lost"
                if ending == ReplicaStatus.PREEMPTED
                else "has failed"
                if ending
                else "is given back"
            )
            event = ("warning" if ending else "step", f"Replica {replica.id} {fate}: {reason}")
            replica = self.change_replica(replica, None, ending=ending, reason=reason)
        self.change_replica(replica, event, state="leaving")
        if replica.state != "draining":
            self._judge(replica, reason, ending)
        self.give_back(replica, replica.reason or reason)

    def give_back(self, replica: Replica, reason: str, purge: bool = False) -> None:
        cluster = self.clusters[replica.id]
        keeps_writes = cluster.ending and cluster.ending.unsaved and not purge
        if cluster.ended_at is None and not keeps_writes and not (cluster.ending and cluster.ending.purge):
            self.clusters[replica.id] = outcomes.take_down(self.tx, cluster, reason, purge=purge)
            self.effects.wake.add(cluster.id)

    def _judge(self, replica: Replica, reason: str, ending: ReplicaStatus | None) -> None:
        if ending == ReplicaStatus.PREEMPTED:
            self._note_preemption(self.clusters[replica.id])
        elif ending is not None:
            self._note_failure(replica, reason)

    def _note_preemption(self, cluster: Cluster) -> None:
        # The last group, since one whose machines were all found gone is no longer in use.
        group = clusters.last_group(self.tx, cluster.id) if cluster.up_generation else None
        if group is not None and group.offer.use_spot:
            record = hedging.preempted(self.service.preemptions, group.offer, self.tx.now)
            self.change(None, preemptions=record)

    def _note_failure(self, replica: Replica, reason: str) -> None:
        before = self.versions[replica.version]
        # Replicas that fail together are one try, or a large service would pause for long after one mishap.
        is_same_try = before.has_served and self.clusters[replica.id].launched_at < before.not_before
        failures = max(1, before.failures + (not is_same_try))
        not_before = self.tx.now + backoff(failures, first=2, longest=_LONGEST_PAUSE_SECONDS)
        self.change_version(before.number, failures=failures, reason=reason, not_before=not_before)
        if self.versions[before.number].is_hopeless and not before.is_hopeless:
            news = f"Version {before.number} gets no more replicas, since none has become ready"
            events.record(self.tx, self.service.id, "warning", news)
