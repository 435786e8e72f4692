"""Reading clusters and their node groups, and the transitions that change them."""

import sqlalchemy as sa
from msgspec.structs import replace

from anysky.state import events, usage, volumes
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.rows import IN_USE, Cluster, Group, GroupState
from anysky.state.scope import EVERYTHING, name_taken
from anysky.state.tables import clusters, groups

GIVEN_BACK = "given back"  # followed by whoever waits for room
HEARD_SECONDS = 60.0  # how often it is noted that a head still answers

_BY_ID = sa.select(clusters).where(clusters.c.id == sa.bindparam("id"))
IS_LIVING = clusters.c.live_name > ""  # for IS NOT NULL, SQLite would read every cluster that has ever been
_LIVING = sa.select(clusters).where(IS_LIVING).order_by(clusters.c.launched_at.desc())
_NAMES = _LIVING.with_only_columns(clusters.c.name)
_BY_LIVE_NAME = sa.select(clusters).where(clusters.c.live_name == sa.bindparam("name"))
_RISING = _LIVING.where(clusters.c.wanted == "up", clusters.c.up_generation < clusters.c.generation)
_LIMITS = (clusters.c.down_after, clusters.c.allowance, clusters.c.budget_ends_at)
_LIMITED = _LIVING.where(sa.or_(*(column.is_not(None) for column in _LIMITS)))
_ONE_LIMITED = _LIMITED.with_only_columns(clusters.c.id).order_by(None).limit(1)
_UNHEARD = sa.select(groups).where(
    groups.c.state == "running",
    groups.c.changed_at < sa.bindparam("moment"),
    sa.func.coalesce(groups.c.heard_at, 0) < sa.bindparam("moment"),
)
_UNENDED = sa.select(clusters).where(clusters.c.ended_at.is_(None)).order_by(clusters.c.launched_at.desc())
_KEPT = _UNENDED.where(clusters.c.keeper == sa.bindparam("keeper"))
_UNKEPT = _UNENDED.where(clusters.c.keeper.is_(None))
_OWNED = _UNENDED.where(clusters.c.owner == sa.bindparam("user"))
# So spelled, SQLite keeps to the owner's index.
_OF_USER = _OWNED.where(clusters.c.keeper.concat("").is_(None))
_HOSTS_IN_A_NODE = sa.select(sa.func.max(groups.c.offer["hosts"].as_integer())).where(
    groups.c.cluster_id == clusters.c.id, groups.c.state != "gone"
)
_SIZE = clusters.c.num_nodes * sa.func.coalesce(_HOSTS_IN_A_NODE.scalar_subquery(), 1)
_HOSTS, _HOSTS_OF_USER = (
    each.with_only_columns(clusters.c.name, _SIZE.label("hosts")) for each in (_LIVING, _OWNED)
)
_HOSTS_OF_ONE = _BY_ID.with_only_columns(_SIZE.label("hosts"), maintain_column_froms=True)
_GROUP = sa.select(groups).where(groups.c.name == sa.bindparam("name"))
_GROUPS = (
    sa.select(groups)
    .where(groups.c.cluster_id == sa.bindparam("id"), groups.c.state != "gone")
    .order_by(groups.c.created_at)
)


def get(tx: Transaction, cluster_id: str) -> Cluster:
    return tx.rows(Cluster, _BY_ID, id=cluster_id)[0]


def find(tx: Transaction, name: str) -> Cluster | None:
    return tx.scope.seen(tx.row(Cluster, _BY_LIVE_NAME, name=name))


def find_even_if_ended(tx: Transaction, name_or_id: str) -> Cluster | None:
    latest = sa.select(clusters).where(clusters.c.name == name_or_id).order_by(clusters.c.launched_at.desc())
    found = find(tx, name_or_id) or tx.scope.seen(tx.row(Cluster, _BY_ID, id=name_or_id))
    return found or tx.row(Cluster, tx.scope.narrowed(latest.limit(1), clusters))


def living(tx: Transaction) -> list[Cluster]:
    return tx.rows(Cluster, tx.scope.narrowed(_LIVING, clusters))


def living_names(tx: Transaction) -> list[str]:
    return [name for (name,) in tx.values(tx.scope.narrowed(_NAMES, clusters))]


def kept_by(tx: Transaction, keeper: str) -> list[Cluster]:
    """The living ones, newest first."""
    return tx.rows(Cluster, _KEPT, keeper=keeper)


def hosts_by_name(tx: Transaction, user: str | None) -> dict[str, int]:
    """Of the living ones, kept or not; with None, of every user's. It is asked after each launch."""
    query = _HOSTS if user is None else _HOSTS_OF_USER
    return dict(tx.values(tx.scope.narrowed(query, clusters), user=user))


def hosts_of(tx: Transaction, cluster_id: str) -> int:
    hosts: int = tx.value(_HOSTS_OF_ONE, id=cluster_id)
    return hosts


def made_by(tx: Transaction, user: str | None) -> list[Cluster]:
    """The living ones that nothing keeps, newest first. With None, every user's."""
    return tx.rows(Cluster, tx.scope.narrowed(_UNKEPT if user is None else _OF_USER, clusters), user=user)


def on_their_way_up(tx: Transaction) -> list[Cluster]:
    return tx.rows(Cluster, tx.scope.narrowed(_RISING, clusters))


def with_money_limits(tx: Transaction) -> list[Cluster]:
    return tx.rows(Cluster, _LIMITED)


def any_has_money_limit(tx: Transaction) -> bool:
    return tx.value(_ONE_LIMITED) is not None


def ended_before(tx: Transaction, moment: float) -> set[str]:
    return set(tx.connection.execute(sa.select(clusters.c.id).where(clusters.c.ended_at < moment)).scalars())


def add(tx: Transaction, cluster: Cluster, event: Event) -> None:
    if tx.scope.visible is not None and find(tx.within(EVERYTHING), cluster.name):
        raise name_taken(f"The cluster name {cluster.name}")
    tx.insert(clusters, cluster)
    events.record(tx, cluster.id, *event)


def change(tx: Transaction, cluster: Cluster, event: Event | None, **changes: object) -> Cluster:
    """Leaves the state that `cluster` was read in, and no other. A change of status must give its cause."""
    assert event is not None or changes.get("status", cluster.status) == cluster.status
    tx.update(
        clusters,
        clusters.c.id == cluster.id,
        clusters.c.status == cluster.status,
        clusters.c.wanted == cluster.wanted,
        clusters.c.generation == cluster.generation,
        clusters.c.ended_at.is_(None),
        **changes,
    )
    if event is not None:
        events.record(tx, cluster.id, *event)
    tx.touched.add(cluster.id)
    return replace(cluster, **changes)


def get_group(tx: Transaction, name: str) -> Group:
    return tx.rows(Group, _GROUP, name=name)[0]


def groups_of(tx: Transaction, cluster_id: str) -> list[Group]:
    """Those not confirmed gone."""
    return tx.rows(Group, _GROUPS, id=cluster_id)


def groups_of_all(tx: Transaction, cluster_ids: list[str]) -> list[Group]:
    query = sa.select(groups).where(groups.c.cluster_id.in_(cluster_ids), groups.c.state.concat("") != "gone")
    return tx.rows(Group, query.order_by(groups.c.created_at))


def group_in_use(tx: Transaction, cluster_id: str) -> Group | None:
    return next((group for group in groups_of(tx, cluster_id) if group.state in IN_USE), None)


def last_group(tx: Transaction, cluster_id: str) -> Group:
    query = sa.select(groups).where(groups.c.cluster_id == cluster_id).order_by(groups.c.created_at.desc())
    return tx.rows(Group, query.limit(1))[0]


def groups_in(tx: Transaction, *states: GroupState) -> list[Group]:
    return tx.rows(Group, sa.select(groups).where(groups.c.state.in_(states)).order_by(groups.c.created_at))


def groups_unheard_since(tx: Transaction, moment: float) -> list[Group]:
    return tx.rows(Group, _UNHEARD, moment=moment)


def last_moment_of_groups(tx: Transaction) -> float:
    """The latest that is stored with any group that has not gone."""
    moments = map(sa.func.max, (groups.c.changed_at, groups.c.powered_at, groups.c.heard_at))
    (latest,) = tx.connection.execute(sa.select(*moments).where(groups.c.state != "gone"))
    return max(filter(None, latest), default=0.0)


def note_heard(tx: Transaction, cluster_ids: list[str]) -> None:
    # So spelled, the state cannot draw SQLite off the index of clusters.
    is_running = groups.c.state.concat("") == "running"
    running = groups.update().where(groups.c.cluster_id == sa.bindparam("id"), is_running)
    tx.connection.execute(running.values(heard_at=tx.now), [{"id": each} for each in cluster_ids])


def are_on_record(tx: Transaction, group_names: list[str]) -> set[str]:
    """Those of the groups that some reconciler is looking after."""
    looked_after = sa.select(groups.c.name).where(groups.c.state != "gone")
    return set(tx.connection.execute(looked_after).scalars()).intersection(group_names)


def add_group(tx: Transaction, group: Group, event: Event) -> None:
    # Machines that turn up after their group was given up as gone can be adopted under its name.
    tx.connection.execute(groups.delete().where(groups.c.name == group.name, groups.c.state == "gone"))
    tx.insert(groups, group)
    usage.record(tx, group)
    events.record(tx, group.cluster_id, *event)


def change_group(tx: Transaction, group: Group, event: Event | None, **changes: object) -> Group:
    """Leaves the state that `group` was read in, and no other. A change of state must give its cause."""
    if changes.get("state", group.state) != group.state:
        assert event is not None
        changes["changed_at"] = tx.now
    tx.update(groups, groups.c.name == group.name, groups.c.state == group.state, **changes)
    if event is not None:
        events.record(tx, group.cluster_id, *event)
    tx.touched.add(group.cluster_id)
    changed = replace(group, **changes)
    if (changed.state, changed.machines) != (group.state, group.machines):
        usage.record(tx, changed)
    if changed.state in ("gone", "tombstone"):
        volumes.doom_those_of(tx, group.name)
    return changed
