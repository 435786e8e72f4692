"""What a release stored opens whole in every later one, and what it printed as JSON keeps its keys."""

import contextlib
import http.client
import json
import os
import sqlite3
import sys
import tarfile

import pytest

from tests.e2e.service_user import free_port
from tests.e2e.user import User, until
from tests.release import json_output, snapshots
from tests.release.stored import ARCHIVES, MADE_IN, PASSWORD, SECRET, SERVICE_PORT

# They depend on when one asks.
_PASSING = {"duration", "stopped_duration", "used"}


def unpack(archive, user):
    """As if it had always lain in this user's folder."""
    with tarfile.open(archive) as packed:
        packed.extraction_filter = lambda member, _: member
        packed.extractall(user.folder, numeric_owner=True)
    old, new = str(MADE_IN), str(user.folder)
    (user.folder / "python").symlink_to(sys.prefix)
    for path in [user.folder / "answers.json", *(user.state / "host").rglob("*")]:
        if path.is_symlink():
            target = os.readlink(path).replace(old, new)
            path.unlink()
            path.symlink_to(target)
        elif path.is_file():
            path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    with contextlib.closing(sqlite3.connect(user.state / "state.db")) as database, database:
        every = (
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        )
        for table, column in database.execute(every).fetchall():
            moved = f'UPDATE "{table}" SET "{column}" = replace("{column}", ?, ?) WHERE instr("{column}", ?)'
            database.execute(f"{moved} AND typeof(\"{column}\") = 'text'", (old, new, old))
    return json.loads((user.folder / "answers.json").read_text())


def lost(then, now, path):
    """Where `now` no longer says what `then` did. It may have more keys and more rows."""
    if isinstance(then, dict) and isinstance(now, dict):
        kept = then.keys() - _PASSING
        return [each for key in kept for each in lost(then[key], now.get(key, ...), f"{path}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and now:
        return [each for old in then for each in min((lost(old, new, f"{path}[]") for new in now), key=len)]
    return [] if now == then else [f"{path} was {then!r}, and is {now!r}"]


@pytest.mark.parametrize("archive", sorted(ARCHIVES.glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_releases_state_opens_whole_and_its_work_goes_on(archive, sky):
    answers = unpack(archive, sky)
    for command, then in answers["outputs"].items():
        now = sky(*command.split(), expect=None).stdout
        assert not lost(*map(json.loads if command.endswith("json") else str, (then, now)), command)

    assert sky.await_job("dev", 3, "FAILED")["exit_code"] == 5  # only the node knew
    assert sky.log("dev", 3) == "ended unwatched\n"
    sky("start", "-y", "stopped")
    reading = f"cat notes.txt ~/kept ~/results/kept ~/data/answer; test $TOKEN = {SECRET}"
    read = sky("exec", "stopped", sky.task(managed_secrets=["TOKEN"], run=reading)).stdout
    assert read == "from the workdir\non the disk\nin the volume\n42\n"
    assert sky("jobs", "launch", "-y", "--pool", "warm", "cat ~/model").stdout == "model\n"
    until(lambda: sky.json("serve", "status")[0]["status"] == "READY")
    assert get(SERVICE_PORT, "/notes.txt") == b"from the workdir\n"

    snapshots.check("json_keys", json_output.keys(sky))

    sky("api", "stop")
    sky("api", "start", "--deploy", "--host", "127.0.0.1", "--port", port := free_port())
    assert json.loads(get(port, "/api/v1/auth/identity", answers["token"]))["user_name"] == "ci"
    ada = User(sky.folder / "ada")
    ada("api", "login", "-e", f"http://127.0.0.1:{port}", "--user", "ada", input=PASSWORD)
    assert "research" in [each["name"] for each in ada.json("workspace", "ls")]


def get(port, path, token=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
        return connection.getresponse().read()
