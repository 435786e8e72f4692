import asyncio
import contextlib
import functools
import hashlib
import json
import time

import msgspec
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from anysky.api.buckets import Location
from anysky.api.plans import Offer
from anysky.api.statuses import ClusterStatus
from anysky.control import streams as following
from anysky.errors import AnyskyError, InvalidInputError
from anysky.spec.task import TaskSpec
from anysky.state import clusters, events, leases, samples, task_files
from anysky.state.backends.postgres import PostgresDatabase
from anysky.state.backends.sqlite import SqliteDatabase
from anysky.state.database import Conflict
from anysky.state.files import bucket_blobs
from anysky.state.files.blobs import FolderBlobs, Misplaced, put_whole, read_whole
from anysky.state.files.uploads import Uploads
from anysky.state.migrate import apply_migrations, migrate
from anysky.state.rows import Cluster, Group
from anysky.state.samples import Sample
from anysky.state.tables import metadata
from anysky.state.vault import Vault
from anysky.storage.folder import Folder
from tests.beds.postgres import new_database


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path, clock):
    with contextlib.ExitStack() as cleanup:
        if request.param == "sqlite":
            database = SqliteDatabase.open(tmp_path / "state.db", clock)
        else:
            database = PostgresDatabase(cleanup.enter_context(new_database()), clock)
            database.migrate()
        with contextlib.closing(database):
            yield database


@pytest.fixture
def run(database):
    def run(work, epoch=None):
        return asyncio.run((database if epoch is None else leases.Lease(database, "c", epoch)).run(work))

    return run


@pytest.fixture
def blobs(database, tmp_path, monkeypatch):
    if not database.is_shared:
        return FolderBlobs(tmp_path)
    monkeypatch.setattr(bucket_blobs, "_OBJECT_BYTES", 10)
    return bucket_blobs.BucketBlobs(database, Folder(str(tmp_path), Location("local", "bucket")))


def schema_of(connection):
    inspector = sa.inspect(connection)
    parts = ("columns", "indexes", "foreign_keys", "unique_constraints", "check_constraints")
    return {
        (table, part): sorted(map(as_text, getattr(inspector, f"get_{part}")(table)))
        for table in inspector.get_table_names()
        for part in parts
    } | {table: inspector.get_pk_constraint(table) for table in inspector.get_table_names()}


def as_text(description):
    return json.dumps(description, default=str)


def test_the_migrations_make_the_schema_that_a_new_database_gets(run):
    def made_both_ways(tx):
        connection = tx.connection
        new = schema_of(connection), MigrationContext.configure(connection).get_current_revision()
        metadata.drop_all(connection)
        connection.exec_driver_sql("DROP TABLE alembic_version")
        apply_migrations(connection)
        context = MigrationContext.configure(connection)
        return (
            new,
            (schema_of(connection), context.get_current_revision()),
            compare_metadata(context, metadata),
        )

    new, migrated, differences = run(made_both_ways)
    assert new == migrated and differences == []


def test_a_database_from_a_newer_version_is_refused(run):
    run(lambda tx: tx.connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'").rowcount)
    with pytest.raises(AnyskyError, match="newer anysky"):
        run(lambda tx: migrate(tx.connection))


def test_any_text_is_stored_and_an_objects_parts_are_found_whatever_the_locale(run):
    for object_id in ("a", "a/1", "a1", "A/1"):
        run(lambda tx, object_id=object_id: events.record(tx, object_id, "note", "nul \0 and \U0001f680"))
    found = run(lambda tx: events.latest(tx, "a"))
    assert [(object_id, each.message[-5:]) for object_id, each in found] == [
        ("a", "and \U0001f680"),
        ("a/1", "and \U0001f680"),
    ]


def test_a_log_grows_only_at_its_end_and_reads_the_same_from_anywhere(blobs):
    async def main():
        whole = b""
        for number in range(200):
            await blobs.append("logs/c/1.log", len(whole), piece := b"%d," % number)
            whole += piece
            with pytest.raises(Misplaced):
                await blobs.append("logs/c/1.log", len(whole) - len(piece), piece)
        for _ in range(2):
            for start, end in ((0, None), (7, 301), (len(whole) - 1, None), (len(whole), None)):
                assert (
                    b"".join([data async for data in blobs.read("logs/c/1.log", start, end)])
                    == whole[start:end]
                )
            await blobs.make_durable("logs/c/1.log")
        await blobs.delete(list(await blobs.written_at("logs")))
        assert await blobs.size("logs/c/1.log") is None

    asyncio.run(main())


def cluster_row():
    sealed = dict.fromkeys(("sealed_hooks", "sealed_fittings", "sealed_keys", "sealed_variables"), b"")
    names = dict.fromkeys(("id", "name", "live_name", "owner", "last_use"), "c")
    return Cluster(
        status=ClusterStatus.INIT,
        num_nodes=1,
        resources=(),
        config={},
        search=None,
        launched_at=0,
        **names,
        **sealed,
    )


def test_a_transition_from_a_stale_row_changes_nothing(run):
    stale = cluster_row()
    run(lambda tx: clusters.add(tx, stale, ("note", "made")))
    run(lambda tx: clusters.change(tx, stale, ("done", "up"), status=ClusterStatus.UP))

    def late(tx):
        events.record(tx, "c", "note", "rolled back")
        clusters.change(tx, stale, ("done", "stopped"), status=ClusterStatus.STOPPED)

    with pytest.raises(Conflict):
        run(late)
    assert run(lambda tx: clusters.get(tx, "c")).status == "UP"
    assert [(each.sequence, each.message) for each in run(lambda tx: events.after(tx, "c", 0))] == [
        (1, "made"),
        (2, "up"),
    ]


def test_a_lease_passes_on_only_when_its_holder_falls_silent_and_then_fences_it(run, clock):
    run(lambda tx: leases.heartbeat(tx, "first"))
    assert [run(lambda tx, name=name: leases.acquire(tx, "c", name)) for name in ("first", "second")] == [
        1,
        None,
    ]
    clock.now += leases.LEASE_SECONDS + 1
    assert run(lambda tx: leases.acquire(tx, "c", "second")) == 2
    with pytest.raises(leases.LeaseLost):
        run(lambda tx: "written", epoch=1)
    assert run(lambda tx: "written", epoch=2) == "written"


def test_the_vault_never_replaces_a_lost_key_that_data_depends_on(tmp_path):
    sealed = Vault.open(tmp_path / "key", may_create=True).seal({"token": "hunter2"})
    assert b"hunter2" not in sealed
    assert Vault.open(tmp_path / "key", may_create=True).unseal(sealed, dict) == {"token": "hunter2"}
    with pytest.raises(AnyskyError, match="missing or damaged"):
        Vault.open(tmp_path / "absent", may_create=False)
    with pytest.raises(AnyskyError, match="does not match"):
        Vault.open(tmp_path / "other", may_create=True).unseal(sealed, dict)


def test_uploads_are_checked_and_swept_only_when_no_tree_needs_them(blobs):
    async def chunks(data):
        yield data

    async def add_tree(uploads, *contents):
        digests = [hashlib.sha256(content).hexdigest() for content in contents]
        manifest = msgspec.json.encode([[each, "file", 0o644, 1, each] for each in digests])
        tree = hashlib.sha256(manifest).hexdigest()
        await uploads.put_manifest(tree, manifest)
        for digest in (await uploads.missing(tree)).digests:
            with pytest.raises(InvalidInputError, match="changed"):
                await uploads.put_file(digest, chunks(b"other"))
            await uploads.put_file(digest, chunks(contents[digests.index(digest)]))
        return tree

    async def main():
        uploads = Uploads(blobs)
        kept, dropped = await add_tree(uploads, b"a", b"b"), await add_tree(uploads, b"b", b"c")
        await add_tree(uploads.on("other"), b"d")
        await uploads.sweep(keep={kept}, unused_since=time.time() + 60)
        assert not await blobs.written_at("uploads/shelves")
        assert sorted([await read_whole(blobs, key) for key in await blobs.written_at("uploads/files")]) == [
            b"a",
            b"b",
        ]
        assert [(await uploads.missing(tree)).manifest for tree in (kept, dropped)] == [False, True]

    asyncio.run(main())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.text("a\n", max_size=30), st.integers(1, 8))
def test_the_last_lines_start_where_splitting_says(tmp_path, monkeypatch, text, count):
    monkeypatch.setattr(following, "CHUNK_BYTES", 4)

    async def main():
        await put_whole(FolderBlobs(tmp_path), "log", text.encode())
        return await following.offset_of_last_lines(FolderBlobs(tmp_path), "log", count)

    assert text[asyncio.run(main()) :] == "".join(text.splitlines(keepends=True)[-count:])


def test_gpus_are_idle_only_if_they_were_watched_and_never_used(run, clock):
    def readings(cluster_id, since, *shares):
        others = {"rank": 0, "cpu": 1, "memory": 1, "gpu_memory": None}
        return [
            Sample(cluster_id=cluster_id, time=since + at, gpu=gpu, **others) for at, gpu in enumerate(shares)
        ]

    taken = [*readings("idle", 150, 0, 0.04), *readings("idle", 50, 1), *readings("busy", 150, 0, 0.5)]
    run(lambda tx: samples.add(tx, [*taken, *readings("new", 900, 0), *readings("no gpus", 150, None)]))
    assert run(lambda tx: samples.with_gpus_below(tx, 0.05, 900)) == {"idle"}
    assert [each.gpu for each in run(lambda tx: samples.means(tx, ["idle", "busy"], 100, 200))] == [0, 0.27]
    run(lambda tx: samples.forget_before(tx, 500))
    assert [each.time for each in run(lambda tx: samples.means(tx, ["idle", "new"], 0, clock.now))] == [900]


def test_a_task_file_is_kept_as_long_as_the_events(run):
    vault, key = Vault(bytes(32)), f"{'c' * 32}/1"
    cluster = msgspec.structs.replace(cluster_row(), id="c" * 32, ended_at=100)
    run(lambda tx: clusters.add(tx, cluster, ("note", "made")))
    run(lambda tx: task_files.add(tx, vault, key, [TaskSpec(run="true")]))
    for moment, kept in ((99, [TaskSpec(run="true")]), (101, [])):
        run(functools.partial(task_files.forget_those_of_what_ended_before, moment=moment))
        assert run(lambda tx: task_files.find(tx, vault, key)) == kept


def test_a_node_with_several_hosts_counts_as_that_many(run):
    run(lambda tx: clusters.add(tx, msgspec.structs.replace(cluster_row(), num_nodes=2), ("note", "made")))
    assert run(lambda tx: clusters.hosts_by_name(tx, None)) == {"c": 2}
    place = dict.fromkeys(("region", "zone", "instance_type", "accelerators"))
    pod = Offer(cloud="gcp", use_spot=False, hourly_cost=1, hosts=4, **place)
    names, times = ("name", "cluster_id", "provider", "identity"), ("created_at", "powered_at", "changed_at")
    group = Group(
        offer=pod, sealed_placement=b"", generation=1, **dict.fromkeys(names, "c"), **dict.fromkeys(times, 0)
    )
    run(lambda tx: clusters.add_group(tx, group, ("note", "asked")))
    assert run(lambda tx: [clusters.hosts_by_name(tx, user) for user in ("c", "other")]) == [{"c": 8}, {}]
