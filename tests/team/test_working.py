"""A remote user's day: files, logs and shells through one port, secrets, workspaces and their limits."""

import json
import re
import socket
import zipfile

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.beds.stores import RCLONE, VARIABLES
from tests.e2e.service_user import free_port
from tests.e2e.user import until
from tests.team import programs
from tests.team.company import ROOT, request


@pytest.mark.long
def test_everything_works_through_nginx(company):
    company.start()
    with programs.nginx(company.folder, [company.port]) as url:
        ada = company.hire("ada", url=url)
        ada.environment["AWS_SECRET_ACCESS_KEY"] = "her-own"
        ada.write("w/large", "x" * 3_000_000)
        assert (
            ada.launch("c", "--workdir", "w", "wc -c <large; echo $SKYPILOT_USER", infra="rented").stdout
            == "3000000\nada\n"
        )
        ada("exec", "c", "-d", "echo first; sleep 600")
        assert ada.spawn("logs", "c").stdout.readline() == "first\n"
        assert not re.search("her-own|ANYSKY_TENANT|anysky_", ada("shell", "c", "env").stdout)
        ada("cp", "w/large", "c:copy")
        ada("cp", "c:copy", "back")
        assert (ada.folder / "back").stat().st_size == 3_000_000
        assert ada.run("ssh", "-F", ada.state / "ssh" / "config", "c", "wc -c <copy").stdout == "3000000\n"

        with socket.create_server(("127.0.0.1", 0)) as far:
            near = free_port()
            forward = ada.spawn("forward", "c", f"{near}:{far.getsockname()[1]}")
            forward.stdout.readline()
            with socket.create_connection(("127.0.0.1", near)) as one, far.accept()[0] as other:
                one.sendall(b"ping")
                assert other.recv(4) == b"ping"
        ada("down", "-y", "c")
        assert "no cluster named c" in ada("down", "-y", "c", expect=None).stderr
    assert ada.server_pid is None


def test_a_local_folder_reaches_a_bucket_with_the_workspaces_credentials(company, stores):
    company.server.bin.joinpath("rclone").symlink_to(RCLONE)
    company.start(storage={"send_keys": ["s3"]})
    company.admin.environment |= VARIABLES["s3"]
    company.admin("workspace", "credentials", "default", "-y", *(f"--env={name}" for name in VARIABLES["s3"]))
    ada, name = company.hire("ada"), stores.name()
    ada.write("data/deep/a.txt", "hello").with_name("link").symlink_to("/etc/passwd")
    ada.write("data/same.txt", "hello")
    mount = {"name": name, "source": "data", "store": "s3", "mode": "COPY"}
    launch = ada.launch("c", ada.task(file_mounts={"~/d": mount}, run="cat ~/d/deep/a.txt"), infra="rented")
    assert launch.stdout.strip() == "hello" and "links in" in launch.stderr
    assert sorted(stores.keys(f"s3://{name}")) == ["deep/a.txt", "same.txt"]


@pytest.mark.long
def test_secrets_reach_only_their_owners_tasks_and_nothing_else(company):
    admin, ada, bob = company.start().admin, company.hire("ada"), company.hire("bob")
    admin("secrets", "set", "TOKEN", "--shared", input="of-the-whole-team\n")
    ada("secrets", "set", "TOKEN", input="of-ada-alone")
    ada("secrets", "set", "deploy.key", "--from-file", ada.write("key", "line one\nline two\n"))
    assert "role admin" in bob("secrets", "set", "X", "--shared", input="x", expect=1).stderr
    assert [each["name"] for each in bob.json("secrets", "ls")] == ["TOKEN"]

    both = ["TOKEN", {"deploy.key": {"mount_path": "~/.keys/deploy"}}]
    show = "echo $TOKEN | rev; stat -c %a ~/.keys/deploy; wc -l <~/.keys/deploy"
    assert (
        ada.launch("a", ada.task(managed_secrets=both, run=show), infra="rented").stdout
        == "enola-ada-fo\n600\n2\n"
    )
    job = bob(
        "jobs",
        "launch",
        "-y",
        "--infra",
        "rented",
        bob.task(secrets=["secrets:TOKEN"], run="echo $TOKEN | rev"),
    )
    assert job.stdout == "maet-elohw-eht-fo\n"
    assert (
        "no secret deploy.key"
        in bob.launch("b", bob.task(managed_secrets=both), infra="rented", expect=1).stderr
    )

    company.configure(
        db=None, jobs={"webhook": "https://example.com/hook-key"}, telemetry={"headers": {"key": "otel-key"}}
    )
    admin("debug-dump", "--output", "dump.zip")
    with zipfile.ZipFile(admin.folder / "dump.zip") as dump:
        assert {"server.log", "config.json", "jobs/1.json"} < set(dump.namelist())
        files = [dump.read(name) for name in dump.namelist()]
    assert not re.search(b"hook-key|otel-key", b"".join(files))
    files += [each.read_bytes() for each in company.server.state.rglob("*") if each.is_file()]
    assert not re.search(b"of-ada-alone|of-the-whole-team|line two|" + ada.token.encode(), b"".join(files))
    ada("secrets", "delete", "-y", "TOKEN")
    assert ada("exec", "a", ada.task(managed_secrets=["TOKEN"], run="echo $TOKEN | rev")).stdout == job.stdout


@pytest.mark.long
def test_a_workspace_has_its_own_clouds_quota_and_budget(company):
    admin, ada = company.start().admin, company.hire("ada")
    admin(
        "workspace", "create", "small", "quota.nodes=2", "budget.hourly=10", "--private", "--add-user", "ada"
    )
    assert "Did you mean" in admin("workspace", "set", "small", "quota.node=3", expect=1).stderr
    ada("workspace", "use", "small")
    assert "No provider is set up in workspace small" in ada("launch", "-y", "true", expect=1).stderr
    company.give_cloud("small")
    assert (
        "is 2 nodes, 0 are taken, and this needs 3"
        in ada("launch", "-y", "--num-nodes", 3, "true", expect=1).stderr
    )
    ada("launch", "-y", "-c", "pair", "--num-nodes", 2, "true")
    ada("launch", "-y", "-c", "other", "-w", "default", "true")
    assert "is in workspace default" in ada("exec", "other", "true", expect=1).stderr
    assert "WORKSPACE" in ada("status").stdout
    assert (shown := ada.json("workspace", "info"))["used"]["nodes"] == shown["hourly_cost"] == 2
    assert {each["name"] for each in ada.json("cost-report", "--by", "workspace")} == {"small", "default"}

    ada("jobs", "launch", "-y", "-d", "true")
    until(lambda: "quota of workspace small" in (ada.json("jobs", "queue")[0]["details"] or ""))
    ada("jobs", "cancel", "-y", "1")
    admin("workspace", "set", "small", "budget.hourly=2.5", "--unset", "quota.nodes")
    assert "budget of workspace small has no room" in ada("launch", "-y", "true", expect=1).stderr
    admin("workspace", "set", "small", "budget.hourly=1", "budget.on_limit=stop")
    until(lambda: ada.cluster("pair")["status"] == "STOPPED")
    assert ada.cluster("other")["status"] == "UP"

    admin("workspace", "set", "small", "allowed_clouds=[aws]")
    assert "allowed_clouds" in ada.launch("c", "true", infra="rented", expect=1).stderr
    assert "still has clusters" in admin("workspace", "delete", "-y", "small", expect=1).stderr
    assert admin("down", "-y", "-a").stderr == "There are no clusters.\n"
    ada("down", "-y", "-a")
    admin("workspace", "delete", "-y", "small")
    until(lambda: not (company.server.state / "workspaces" / "small").exists())
    assert "Yours are: default" in ada("status", expect=1).stderr
    ada("workspace", "use", "--clear")
    ada("status")


def test_workspaces_of_the_config_file_also_on_a_personal_server(sky):
    sky.configure(
        workspaces={"lab": {"quota": {"clusters": 1}, "gcp": {"disabled": True}}}, active_workspace="lab"
    )
    sky.launch("a", "true")
    assert sky.cluster("a")["workspace"] == "lab"
    assert "quota of workspace lab" in sky.launch("b", "true", expect=1).stderr
    assert "gcp" not in sky.json("workspace", "info")["allowed_clouds"]
    assert "config.yaml" in sky("workspace", "set", "lab", "--private", expect=1).stderr
    sky.launch("b", sky.task(config={"active_workspace": "default"}, run="true"))
    assert sky.cluster("b")["workspace"] == "default"


def test_metrics_top_and_the_servers_log(company):
    company.server.add_fake_gpus("NVIDIA H100 80GB HBM3", 2, 81559)
    company.server.write("bin/nvidia-smi.use", "37")
    ada = company.start().hire("ada")
    ada.launch("c", "--gpus", "H100:1", "true", infra="rented")
    (node,) = ada.json("top")
    assert 0 <= node["cpus_used"] <= node["cpus"] + 1 and 0 < node["memory_used"] < node["memory"]
    assert [(each["percent"], each["memory_used"]) for each in node["cards"]] == [(37, 2**30)]
    assert re.search(r"c +ada .* 37% +1.0 of 79.6 GiB", ada("top").stdout)

    families = text_string_to_metric_families(
        request(company.url, "GET", "/metrics", token=ada.token)[2].decode()
    )
    found = {
        (each.name, *sorted(each.labels.values())): each.value
        for family in families
        for each in family.samples
    }
    assert found["anysky_clusters", "UP"] == found["anysky_recent_launches", "SUCCEEDED"] == 1
    assert found["anysky_provider_creates_total", "accepted", "rented"] == 1
    assert found["anysky_spend_dollars_per_hour", "default", "rented"] == 1
    assert found["anysky_node_gpu_percent", "0", node["cards"][0]["index"], "c", "default"] == 37
    assert (
        found["anysky_server_calls_total", "200", "launch"]
        == found["anysky_server_call_seconds_count", "launch"]
        == 1
    )
    documented = set(re.findall(r"`(anysky_\w+)`", (ROOT / "docs" / "observing.md").read_text()))
    assert documented >= {
        re.sub("_(bucket|sum|count)$", "", key[0]) for key in found if key[0].startswith("anysky_")
    }

    lines = [json.loads(line) for line in (company.server.state / "server.log").read_text().splitlines()]
    assert [(each["user"], each["status"]) for each in lines if each.get("route") == "launch"] == [
        ("ada", 200)
    ]


def test_the_manuals_commands(company):
    company.start()
    company.admin.environment |= {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up"}
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "team.md").read_text(), re.S))
    company.admin.run("bash", "-ec", script)
    assert "AWS_SECRET_ACCESS_KEY" in company.admin.json("workspace", "info", "research")["credentials"]
