"""A database or key that is damaged is named and left as it is, and its machines can be found again."""

import asyncio
import shutil

import pytest

from anysky.errors import AnyskyError
from anysky.server import stores
from tests.e2e.user import until


async def open_and_close(home):
    async with stores.in_folder(home):
        return


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    home = tmp_path_factory.mktemp("sound")
    asyncio.run(open_and_close(home))
    return home


def overwrite_some_pages(home):
    with (home / "state.db").open("r+b") as file:
        file.seek(20 * 4096)
        file.write(b"\xa5" * 3 * 4096)


def cut_short(home):
    (home / "state.db").write_bytes((home / "state.db").read_bytes()[:100_000])


@pytest.mark.parametrize(
    ("damage", "told"),
    [
        (overwrite_some_pages, "state.db is damaged"),
        (cut_short, "state.db is damaged"),
        (lambda home: (home / "state.db").write_bytes(b""), "state.db is damaged: it is empty"),
        (lambda home: (home / "state.db-shm").write_bytes(bytes(32768)), "state.db-wal is missing"),
        (lambda home: (home / "secret.key").unlink(), "There is no .*secret.key"),
        (lambda home: (home / "secret.key").write_text("ab" * 32), "secret.key does not match"),
    ],
    ids=["pages", "cut short", "emptied", "lost log", "lost key", "other key"],
)
def test_damage_is_named_with_the_way_back(sound, tmp_path, damage, told):
    home = shutil.copytree(sound, tmp_path / "state")
    damage(home)
    before = (home / "state.db").read_bytes()
    with pytest.raises(AnyskyError, match=told) as raised:
        asyncio.run(open_and_close(home))
    assert "anysky status --orphans" in raised.value.hint
    assert (home / "state.db").read_bytes() == before


def test_the_way_back_finds_the_machine_with_its_job_still_running(sky):
    gate = sky.folder / "gate"
    sky.launch("c", "-d", f"echo before; until [ -e {gate} ]; do sleep 0.05; done; echo after")
    sky.await_log("c", 1, "before")
    for name in ("state.db", "state.db-wal"):
        with (sky.state / name).open("r+b") as database:
            database.write(b"\xa5" * (sky.state / name).stat().st_size)
    # The server has some pages in memory, and meets the damage only when it needs others.
    until(lambda: "is damaged" in sky("autostop", "-y", "c", "-i", 60, expect=None).stderr)
    sky("api", "stop")
    for file in sky.state.glob("state.db*"):
        file.rename(sky.folder / file.name)
    (sky.state / "server.json").write_text("[1")
    assert [each["name"] for each in sky.json("status", "--orphans")] == ["c"]
    sky("adopt", "-y", "c")
    gate.touch()
    assert sky("logs", "c", 1).stdout == "before\nafter\n"
