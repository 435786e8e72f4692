"""What scripts rely on: JSON keys, streams, prompts, and the server's own life."""

import contextlib
import http.client
import json
import os
import pty
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import click
import psutil
import pytest

import anysky
from anysky.cli.main import COMMANDS, cli
from tests.e2e.user import is_alive, read_until, until
from tests.requirements import missing

PRICES = (
    "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region\n"
    "gpu_8x,H100,8,208,1800,,{price},,us-west-1\n"
)
# Runs the command line as Windows would: without the Unix modules. Then says which heavy ones it loaded.
WITHOUT_UNIX = """
import atexit, sys
sys.modules.update(dict.fromkeys(["fcntl", "termios", "resource", "pwd", "grp", "pty", "tty"]))
heavy = "asyncio yaml sqlalchemy aiohttp asyncssh websockets subprocess boto3 msgspec".split()
atexit.register(lambda: print("loaded", *(name for name in heavy if name in sys.modules), file=sys.stderr))
from anysky.cli.main import main
main()
"""


def test_json_has_the_promised_keys_and_nothing_else_is_on_standard_output(regular):
    regular.launch("j", "true")
    assert {"name", "status", "cloud", "region", "nodes", "autostop", "to_down", "hourly_cost"} <= set(
        regular.cluster("j")
    )
    assert {"job_id", "job_name", "status", "exit_code"} <= set(regular.job("j", 1))
    assert {"name": "local", "enabled": True, "reason": None} in regular.json("check")
    assert {"gcp", "kubernetes", "ssh"} <= {each["name"] for each in regular.json("check") if each["reason"]}
    info = regular.json("api", "info")
    assert (info["client"]["version"], info["server"]["pid"]) == (anysky.__version__, regular.server_pid)

    flags = ("--gpus", "H100:8", "--num-nodes", 2, "--all-clouds")
    plan = regular.json("plan", *flags)
    assert plan == regular.json("launch", "--dryrun", *flags)
    costs = [offer["hourly_cost"] for offer in plan["tasks"][0]["offers"]]
    assert costs == sorted(costs)
    assert plan["total_cost"] == costs[0] > 0
    assert "starter prices" in regular("plan", *flags).stderr
    assert regular.json("plan", "--gpus", "H100:3", "--all-clouds", expect=1)["tasks"][0]["rejected"]


def test_without_a_terminal_nothing_is_asked_or_coloured(regular):
    refused = regular("launch", "-c", "asked", "--infra", "local", "true", expect=1)
    assert "-y" in refused.stderr
    assert regular.cluster("asked") is None
    assert (
        "\x1b"
        not in regular.launch("plain", "-n", "\x1b[31mred", "true").stderr + regular("queue", "plain").stdout
    )
    assert "-y" in regular("down", "plain", expect=1).stderr


def test_local_is_used_only_when_named(sky):
    assert "--infra local" in sky("launch", "-y", "true", expect=1).stderr
    assert sky.json("status") == []
    sky.configure(infra="local")
    assert sky("launch", "-y", "echo here").stdout == "here\n"
    (sky.state / "config.yaml").write_text("infra: [broken")
    assert "config.yaml:" in sky("launch", "-y", "true", expect=1).stderr
    sky("down", "-ay")
    assert sky.node_folders() == []


def test_common_commands_import_nothing_heavy_and_nothing_of_unix(regular):
    regular.launch("light")

    def loaded(*arguments):
        return (
            regular.run(sys.executable, "-c", WITHOUT_UNIX, *arguments).stderr.rpartition("loaded")[2].split()
        )

    assert loaded("--help") == []
    assert loaded("status") == ["msgspec"]
    assert loaded("exec", "light", "true") == ["msgspec"]
    assert loaded("launch", "--dryrun", "--all-clouds", "--gpus", "H100") == ["msgspec"]


@pytest.mark.parametrize("name", [name for section in COMMANDS.values() for name in section])
def test_every_command_loads_and_has_help(name):
    context = click.Context(cli)
    command = cli.get_command(context, name)
    for each in (command, *getattr(command, "commands", {}).values()):
        assert each.hidden or each.help
        assert "Usage:" in each.get_help(click.Context(each))


def test_commands_that_do_not_exist_say_so(sky):
    assert "launch" in sky("lanch", expect=2).stderr
    assert "no `status-kubernetes`, since" in sky("status-kubernetes", expect=1).stderr
    assert sky.server_pid is None


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_shell_completion_installs_works_and_uninstalls(regular, shell):
    if not shutil.which(shell):
        missing(f"needs {shell}")
    regular.launch("completable")
    start_up = {"bash": ".bashrc", "zsh": ".zshrc", "fish": ".config/fish/config.fish"}[shell]
    file = regular.write(f"home/{start_up}", "# mine\n")
    regular("--install-shell-completion", shell)
    regular("--install-shell-completion", "auto", env={"SHELL": f"/bin/{shell}"})
    assert file.read_text().count("anysky completion") == 1
    probe = {
        "bash": "COMP_WORDS=(anysky logs comp); COMP_CWORD=2; _anysky_completion anysky; echo $COMPREPLY",
        "zsh": "compadd() { echo $completions }; words=(anysky logs comp); CURRENT=3; $_comps[anysky]",
        "fish": "complete -C 'anysky logs comp'",
    }[shell]
    assert regular.run(shell, "-c", f"source {file}; {probe}", expect=None).stdout.split() == ["completable"]
    regular("--uninstall-shell-completion", shell)
    assert file.read_text() == "# mine\n"


@pytest.mark.parametrize("count", [8, pytest.param(50, marks=pytest.mark.long)])
def test_many_commands_on_a_cold_start_share_one_private_server(sky, count):
    sky.state = sky.folder / ("long-" * 25)
    sky.environment.update(ANYSKY_HOME=str(sky.state), AWS_SECRET_ACCESS_KEY="not for the server")
    commands = [sky.spawn("api", "info", "-o", "json") for _ in range(count)]
    servers = [json.loads(command.communicate()[0])["server"] for command in commands]
    assert {server["pid"] for server in servers} == {sky.server_pid}
    assert stat.S_IMODE(sky.state.stat().st_mode) == 0o700
    assert stat.S_IMODE(os.stat(servers[0]["url"].removeprefix("unix://")).st_mode) == 0o600
    assert "AWS_SECRET_ACCESS_KEY" not in psutil.Process(sky.server_pid).environ()
    assert sky.launch("deep", "echo fine").stdout == "fine\n"
    sky("api", "stop")


@pytest.mark.long
def test_the_server_exits_only_with_nothing_to_watch(sky):
    sky.configure(api_server={"idle_exit_seconds": 2})
    sky.launch("watched", "-i", 0.08)
    server = sky.server_pid
    until(lambda: not is_alive(server))
    assert "nothing to watch" in sky("api", "logs", "--server-logs", "--no-follow").stdout
    with contextlib.closing(sqlite3.connect(sky.state / "state.db")) as database:
        assert database.execute("SELECT status FROM clusters").fetchall() == [("STOPPED",)]


@pytest.mark.long
def test_an_upgrade_replaces_server_and_agent_under_a_running_job(sky):
    gate = sky.folder / "gate"
    sky.launch("u", "-d", f"echo before; until [ -e {gate} ]; do sleep 0.05; done; echo after")
    sky.await_log("u", 1, "before")
    old_server, old_agents = sky.server_pid, sky.node_processes("supervise")
    newer = sky.folder / "newer/anysky"
    shutil.copytree(os.path.dirname(anysky.__file__), newer)
    (newer / "version.py").write_text('__version__ = "99.0"\n')
    with (newer / "agent/__init__.py").open("a") as source:
        source.write("# changed\n")
    upgraded = {"PYTHONPATH": str(newer.parent)}
    assert sky.json("api", "info", env=upgraded)["server"]["version"] == "99.0"
    until(lambda: not any(is_alive(pid) for pid in (old_server, *(agent.pid for agent in old_agents))))
    gate.touch()
    assert sky("logs", "u", 1).stdout == "before\nafter\n"
    assert sky.json("api", "info")["server"]["version"] == "99.0"


def test_loopback_needs_the_token_and_describes_its_routes(sky):
    sky("api", "start", "--port", 0)
    address = json.loads((sky.state / "server.json").read_text())

    def call(route, token=address["token"], body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", address["port"])) as connection:
            connection.request("POST" if body else "GET", route, body, {"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            return response.status, response.read()

    assert [call(route, "wrong")[0] for route in ("/healthz", "/metrics", "/api/v1/info")] == [200, 401, 401]
    assert b'anysky_clusters{status="UP"} 0' in call("/metrics")[1]
    document = json.loads(call("/api/v1/openapi.json")[1])
    assert "LaunchWish" in json.dumps(document["paths"]["/api/v1/clusters/{name}/launch"])
    assert "TaskSpec" in document["components"]["schemas"]
    assert call("/api/v1/status", body=b'{"caller": 1}')[0] == 400
    assert call("/api/v1/status", body=b"[" * 100_000)[0] == 400
    assert call("/api/v1/uploads/..%2F..%2Fsecret.key")[0] == 400
    assert call("/api/v1/clusters/x/log?offset=-1")[0] == 400


def test_a_damaged_database_is_named_and_left_alone(sky):
    (sky.state / "state.db").write_bytes(b"not a database" * 1000)
    assert "state.db" in sky("status", expect=1).stderr
    assert (sky.state / "state.db").read_bytes() == b"not a database" * 1000


def test_prices_download_in_the_background_and_survive_the_mirror(sky):
    sky.write("mirror/lambda/vms.csv", PRICES.format(price=12.34))

    class Mirror(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=sky.folder / "mirror")

        def log_message(self, *_):
            return

    def cost(**env):
        flags = ("--infra", "lambda", "--gpus", "H100:8", "--all-clouds")
        return sky.json("plan", *flags, env={"ANYSKY_OFFLINE": "0", **env})["total_cost"]

    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        sky.configure(catalog={"url": f"http://127.0.0.1:{mirror.server_port}"})
        until(lambda: cost() == 12.34)
        mirror.shutdown()
    sky("api", "stop")
    assert cost() == 12.34
    sky.write("own/lambda/vms.csv", PRICES.format(price=7))
    assert cost(ANYSKY_CATALOG_DIR="own") == 7


def test_a_terminal_gets_live_progress_and_a_prompt(regular):
    terminal, theirs = pty.openpty()
    gate = regular.folder / "live-gate"
    regular.launch("live", "-d", regular.task(setup=f"until [ -e {gate} ]; do sleep 0.05; done"))
    command = regular.spawn(
        "exec", "live", "echo finished", stdin=theirs, stdout=subprocess.PIPE, stderr=theirs
    )
    assert b"\r\x1b[2K" in read_until(terminal, b"waiting for the setup of job 1")
    gate.touch()
    assert command.communicate()[0] == "finished\n"
    declined = regular.spawn("down", "live", stdin=theirs, stderr=theirs)
    read_until(terminal, b"Delete live? [Y/n]")
    os.write(terminal, b"n\n")
    assert (declined.wait(30), regular.cluster("live")["status"]) == (1, "UP")
    os.close(terminal)
    os.close(theirs)


@pytest.mark.long
def test_memory_stays_flat_under_a_huge_log_and_many_calls(sky):
    def peaks():
        def peak(process):
            with open(f"/proc/{process.pid}/status") as status:
                return int(status.read().partition("VmHWM:")[2].split()[0]) / 1024

        return [peak(each) for each in (psutil.Process(sky.server_pid), *sky.node_processes("supervise"))]

    def print_megabytes(count):
        reader = sky.spawn("exec", "m", f"head -c {count}000000 /dev/zero", stdout=subprocess.DEVNULL)
        return os.wait4(reader.pid, 0)[2].ru_maxrss / 1024

    if not os.path.exists("/proc/self/status"):
        missing("needs Linux's /proc")
    sky.launch("m")
    client_before, before = print_megabytes(10), peaks()
    client_after = print_megabytes(300)
    calls = "import anysky\nfor _ in range(500): anysky.status(); anysky.queue('m')"
    sky.run(sys.executable, "-c", calls)
    assert sky.job("m", 2)["status"] == "SUCCEEDED"
    growth = [
        after - first for first, after in zip([client_before, *before], [client_after, *peaks()], strict=True)
    ]
    assert max(growth) < 15, growth
    shutil.rmtree(sky.state / "logs")


def test_a_plan_is_silent_on_providers_that_the_user_has_nothing_to_do_with(regular):
    (task,) = regular.json("plan", "--gpus", "H100", expect=1)["tasks"]
    assert [each["cloud"] for each in task["rejected"]] == [None]
    for name in ("ssh", "slurm", "kubernetes"):
        assert f"  {name}: " in regular("plan", "--infra", name, expect=1).stdout
