"""Backups, the move to PostgreSQL, and the ways to keep a server running."""

import configparser
import plistlib
import shlex
import signal
import sqlite3
import subprocess
import sys
import zipfile

import psycopg
import pytest

from anysky.client.setup import team_server, user_service
from tests.beds.stores import VARIABLES
from tests.e2e.service_user import free_port
from tests.e2e.user import until


def busy(company):
    ada = company.start().hire("ada")
    ada("secrets", "set", "KEY", input="kept")
    ada.launch("c", "echo first", infra="rented")
    return ada


def assert_whole(ada):
    assert ada.log("c", 1) == "first\n"
    assert ada("exec", "c", ada.task(managed_secrets=["KEY"], run="echo $KEY")).stdout == "kept\n"


@pytest.mark.long
def test_a_backup_of_a_running_server_is_restored_on_a_new_one(company):
    ada, server = busy(company), company.server
    server("api", "backup", "backup.tar")
    assert (server.folder / "backup.tar").stat().st_mode & 0o077 == 0
    assert "exists" in server("api", "backup", "backup.tar", expect=1).stderr
    assert "already running" in server("api", "restore", "backup.tar", expect=3).stderr
    server("api", "stop")
    assert "in use" in server("api", "restore", "backup.tar", expect=1).stderr
    server.state.rename(server.folder / "lost")
    (server.folder / "cut.tar").write_bytes((server.folder / "backup.tar").read_bytes()[:30_000])
    assert "not a whole backup" in server("api", "restore", "cut.tar", expect=1).stderr
    server("api", "restore", "backup.tar")
    assert company.start_server(server, company.port).stdout == ""
    assert_whole(ada)


def test_the_move_to_postgres_and_back_by_a_backup(postgres, stores, company):
    ada, server = busy(company), company.server
    server("api", "stop")
    server.environment |= VARIABLES["s3"]
    company.configure(db=postgres, api_server={"bucket": stores.bucket()})
    assert "anysky api move" in server("api", "start", expect=1).stderr
    server("api", "move")
    server("api", "start")
    assert_whole(ada)
    ada.launch("d", "true", infra="rented")  # whose rows are numbered after the moved ones
    with psycopg.connect(postgres) as database:
        assert database.execute("SELECT count(*) FROM usage").fetchone() == (2,)

    server("api", "backup", "backup.tar")
    server("api", "stop")
    server.state.rename(server.folder / "before")
    server("api", "restore", "backup.tar")
    company.start_server(server, company.port)
    assert_whole(ada)
    assert ada.log("c", 2) == "kept\n"


@pytest.mark.long
def test_events_logs_and_the_audit_log_are_kept_only_so_long(company):
    ada, server = busy(company), company.server
    ada.launch("gone", "echo gone", infra="rented")
    ada("down", "-y", "gone")
    server("api", "stop")
    with sqlite3.connect(server.state / "state.db") as database:
        for table, column in (("events", "time"), ("clusters", "ended_at"), ("audit", "time")):
            database.execute(f"UPDATE {table} SET {column} = {column} - 7200")
    company.configure(
        api_server={f"{kind}_retention_hours": 1 for kind in ("logs", "cluster_event", "audit")}
    )
    server("api", "start")
    until(lambda: company.admin.json("audit") == [])
    assert (ada.json("events", "gone"), ada.log("gone", 1)) == ([], "")
    assert ada.json("events", "c") and ada.log("c", 1) == "first\n"


@pytest.mark.long
def test_deploy_puts_a_server_on_a_cluster_and_signs_in(sky):
    port = free_port()
    deploy = ("api", "deploy", "--infra", "local", "--port", port, "--cpus", "1+", "--memory", "1+")
    assert "Add -y" in sky(*deploy, expect=1).stderr
    assert "signed in as admin" in sky(*deploy, "-y").stderr
    first = sky.json("api", "info")["server"]
    assert first["url"].startswith("https://") and first["url"].endswith(f":{port}")
    sky("users", "add", "ada")
    sky(*deploy, "-y")
    assert sky.json("api", "info")["server"]["pid"] != first["pid"]
    assert [each["name"] for each in sky.json("users", "ls")] == ["ada", "admin"]
    sky("api", "logout")
    assert "anysky_" not in sky.log("anysky-server", 1)
    sky("down", "-y", "anysky-server")


def test_the_wheel_that_deploy_packs_can_be_installed(tmp_path):
    wheel = team_server.pack_wheel(tmp_path)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--isolated",
        "install",
        "-q",
        "--no-index",
        "--no-deps",
        "--no-compile",
    ]
    subprocess.run([*pip, "--disable-pip-version-check", "--target", tmp_path / "site", wheel], check=True)
    assert (tmp_path / "site" / "bin" / "anysky").exists()
    assert "anysky/providers/slurm/job.sh" in zipfile.ZipFile(wheel).namelist()


def test_install_makes_a_unit_that_runs_the_server(sky):
    sky.write("bin/systemctl", f'#!/bin/sh\necho "$@" >>{sky.folder}/calls').chmod(0o755)
    sky.environment |= {"HTTPS_PROXY": "http://me:hunter2@127.0.0.1:1", "TZ": 'odd "100%" \\'}
    sky("api", "install")
    file = sky.home / ".config" / "systemd" / "user" / "anysky.service"
    text = file.read_text()
    assert "hunter2" not in text and r'Environment="TZ=odd \"100%%\" \\"' in text
    assert "--user enable anysky.service" in (sky.folder / "calls").read_text()
    (unit := configparser.ConfigParser(strict=False, interpolation=None)).read_string(text)
    program, *arguments = shlex.split(unit["Service"]["ExecStart"])
    server = sky.spawn(*arguments, program=program)
    until(lambda: sky.server_pid == server.pid and (sky.state / "server.sock").exists())
    assert sky.json("api", "info")["server"]["pid"] == server.pid
    server.send_signal(signal.SIGTERM)
    assert server.wait(30) == 0
    sky("api", "install", "--remove")
    assert not file.exists()


def test_the_launchd_agent_names_the_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSKY_HOME", str(tmp_path))
    agent = plistlib.loads(user_service.launchd_agent())
    assert (agent["EnvironmentVariables"]["ANYSKY_HOME"], agent["ProgramArguments"][-1]) == (
        str(tmp_path),
        "--stay",
    )
