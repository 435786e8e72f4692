"""Buckets from the user's side: naming, filling, deleting, and what leaves for the nodes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from anysky.storage.checksums import PART_BYTES
from tests.beds import stores as bed
from tests.e2e.test_docs import blocks
from tests.e2e.user import until


def names(sky):
    return sorted(each["name"] for each in sky.json("storage", "ls"))


def test_the_manual(sky):
    sky.run("bash", "-ec", *blocks("docs/buckets.md", "sh"))
    assert (sky.folder / "result").read_text() == "42\n"
    assert list((sky.state / "buckets").iterdir()) == []
    task, config = blocks("docs/buckets.md", "yaml")
    sky("validate", sky.write("task.yaml", task))
    sky.configure(**yaml.safe_load(config))
    upload = sky.task(file_mounts={"~/d": {"name": "up", "source": "seed"}})
    assert (
        "`jobs.bucket` is s3://team-scratch/uploads, whose store is not enabled"
        in sky.launch("c", upload, expect=1).stderr
    )


def test_a_mistake_in_any_mount_creates_nothing(sky, stores):
    stores.sign_in(sky)
    new, there = stores.name(), stores.bucket(files={"data/a": "1"})
    for mount, cause in [
        *((stores.url(kind, "mistyped"), "does not exist") for kind in ("s3", "azure", "gcs")),
        (f"{there}/dat", "There is nothing at"),
        ({"source": f"{there}/data/a"}, "is one file"),
        ({"name": "Bad_Name", "store": "s3"}, "cannot be named"),
        ({"name": "mistyped", "store": "s3", "mode": "COPY"}, "There is no bucket"),
        ({"name": "fine", "source": "./absent"}, "does not exist"),
        ({"name": "fine", "store": "r2"}, "~/.cloudflare/r2.credentials"),
    ]:
        task = sky.task(file_mounts={"~/a": {"name": new, "store": "s3"}, "~/b": mount})
        assert cause in sky.launch("c", task, expect=1).stderr
    assert (names(sky), sky.json("status"), stores.exists(f"s3://{new}")) == ([], [], False)
    rows = {
        each["name"]: each["enabled"]
        for each in sky.json("check", "s3", "gcs", "azure-storage", "cloudflare")
    }
    assert rows == {"aws-storage": True, "gcp-storage": True, "azure-storage": True, "cloudflare": False}


@pytest.mark.long
def test_a_managed_job_and_a_pool_keep_a_passing_bucket_while_they_have_no_cluster(sky):
    def mounts(name):
        return {"~/out": {"name": name, "persistent": False}}

    resources = {"infra": "local", "job_recovery": {"max_restarts_on_errors": 1}}
    run = "cat ~/out/step && exit; echo resumed >~/out/step; exit 1"
    task = sky.task(resources=resources, file_mounts=mounts("of-job"), run=run)
    assert "resumed" in sky("jobs", "launch", "-y", task).stdout
    until(lambda: names(sky) == [])
    assert list((sky.state / "buckets").iterdir()) == []

    task = sky.task(resources={"infra": "local"}, file_mounts=mounts("of-pool"), pool={"workers": 1})
    sky("jobs", "pool", "apply", "-y", "-p", "idle", task)
    sky("jobs", "pool", "apply", "-y", "-p", "idle", "--workers", "0")
    until(lambda: not sky.json("jobs", "pool", "status")[0]["replica_info"])
    assert "in use by idle." in sky("storage", "delete", "-y", "of-pool", expect=1).stderr
    sky("jobs", "pool", "down", "-y", "idle")
    until(lambda: names(sky) == [])


def test_the_life_of_named_buckets(sky, stores):
    shared = stores.bucket(files={"other": "x"})
    sky.configure(jobs={"bucket": f"{shared}/jobs"})
    stores.sign_in(sky)
    sky.bin.joinpath("rclone").symlink_to(bed.RCLONE)
    for path, text in {"src/a.py": "a", "src/a.log": "", "src/.gitignore": "*.log", "note": "n"}.items():
        sky.write(path, text)
    kept, replaced, passing, borrowed = stores.name("gcs"), stores.name(), stores.name("azure"), stores.name()
    stores.write(f"s3://{borrowed}", {"precious": "p"})
    mounts = {
        "~/kept": {"name": f"{kept}/in/here", "store": "gcs", "source": ["src", "note"]},
        "~/replaced": {"name": replaced, "store": "s3", "source": "note"},
        "~/passing": {"name": passing, "store": "azure", "source": "src", "persistent": False},
        "~/borrowed": {"name": borrowed, "store": "s3", "persistent": False},
        "~/shared": {"name": "code", "source": "src", "persistent": False},
    }
    mounts = {target: mount | {"mode": "COPY"} for target, mount in mounts.items()}
    run = "cd; cat kept/src/a.py kept/note passing/a.py borrowed/precious shared/a.py one/precious"
    task = sky.task(file_mounts=mounts | {"~/one/": f"s3://{borrowed}/precious"}, run=run)
    first = sky.launch("first", task)
    assert first.stdout.strip().endswith("anapap")
    assert f"s3://{borrowed} is kept in spite of `persistent: false`" in first.stderr
    assert stores.keys(f"gs://{kept}/in") == ["here/note", "here/src/.gitignore", "here/src/a.py"]
    assert stores.keys(shared) == ["jobs/code/.gitignore", "jobs/code/a.py", "other"]

    sky.launch(
        "second",
        sky.task(file_mounts={"~/p": {"name": passing, "mode": "COPY", "persistent": False}}, run="true"),
    )
    assert "in use by first" in sky("storage", "delete", "-y", kept, expect=1).stderr
    sky("down", "-y", "first")
    until(lambda: "code" not in names(sky))
    assert (stores.keys(shared), stores.exists(stores.url("azure", passing))) == (["other"], True)
    sky("down", "-y", "second")
    until(lambda: passing not in names(sky))
    assert not stores.exists(stores.url("azure", passing))

    stores.rclone("purge", f"s3://{replaced}")
    stores.write(f"s3://{replaced}", {"precious": "p"})
    script = (
        "import anysky as sky\nfor b in sky.get(sky.storage_ls()): sky.get(sky.storage_delete(b['name']))"
    )
    sky.run(sys.executable, "-c", script)
    assert (names(sky), stores.exists(f"gs://{kept}")) == ([], False)
    assert stores.keys(f"s3://{replaced}") == stores.keys(f"s3://{borrowed}") == ["precious"]


def test_a_killed_upload_sends_only_the_rest(sky, stores):
    stores.sign_in(sky)
    url, data = stores.bucket(), os.urandom(PART_BYTES) * 20
    (sky.folder / "large").write_bytes(data)
    upload = sky.spawn("storage", "cp", "large", url)
    held = until(lambda: bed.unfinished_bytes(url))
    upload.kill()
    upload.wait()
    tally = sky.json("storage", "cp", "large", url)
    assert tally["bytes_sent"] <= len(data) - held
    assert tally["bytes_sent"] + tally["bytes_skipped"] == len(data)
    assert stores.read(f"{url}/large") == data


def test_the_plan_counts_egress(sky, stores):
    stores.sign_in(sky)
    url = stores.bucket(files={"a": bytes(2**20)})

    def plan(**fields):
        task = sky.task(resources={"accelerators": "H100:8"}, **fields)
        return sky.json("plan", "--all-clouds", task)["tasks"][0]["offers"], task

    offers, _ = plan(file_mounts={"/data": url}, num_nodes=1024)
    assert {each["egress_cost"] for each in offers if each["cloud"] != "aws"} == {0.09}
    offers, task = plan(file_mounts={"/data": url}, inputs={url: 1000})
    assert [offers[0][key] for key in ("cloud", "region", "egress_cost")] == ["aws", "us-east-1", 0]
    shown = sky("plan", "--all-clouds", task)
    assert "EGRESS $" in shown.stdout
    assert f"Egress counts 1,000 GB from {url} (aws/us-east-1)" in shown.stderr


def test_a_node_gets_only_what_the_plan_lists(sky, stores, vms):
    machine = vms.start()
    pool = {"user": vms.user, "identity_file": str(vms.key), "hosts": [machine.address]}
    (sky.state / "ssh_node_pools.yaml").write_text(json.dumps({"lab": pool}))
    subprocess.run(["install", bed.RCLONE, f"/proc/{machine.first_pid}/root/usr/local/bin"], check=True)
    sky.environment |= bed.VARIABLES["s3"] | bed.VARIABLES["azure"] | {"HF_TOKEN": "hf_marker"}
    sky.write("home/.cloudflare/r2.credentials", "[r2]\naws_access_key_id=x\naws_secret_access_key=r2-marker")
    sky("ssh", "up")
    refused = sky.launch("c", sky.task(file_mounts={"~/d": stores.bucket()}), infra="ssh", expect=1)
    assert "storage: {send_keys: [s3]}" in refused.stderr

    url = stores.bucket("azure", {"a": "from azure"})
    task = sky.task(file_mounts={"~/d": url}, run="cat ~/d/a", secrets={"HUSH": "secret-marker"})
    done = sky.launch("c", task, infra="ssh")
    assert "from azure" in done.stdout
    assert f"For {url}, the nodes get a SAS token for the container" in done.stderr
    root, markers = (
        Path(f"/proc/{machine.first_pid}/root"),
        [bed.AZURE_KEY, bed.SECRET, "hf_marker", "r2-marker"],
    )
    files = [each for place in ("home", "tmp") for each in (root / place).rglob("*") if each.is_file()]
    on_node = b"".join(map(Path.read_bytes, files)).decode(errors="replace")
    assert any(each.name == "a" for each in files)
    assert [each for each in markers if each in on_node] == []
    ours = (
        (sky.state / "server.log").read_text()
        + str(sky.json("status"))
        + str(sky.json("events"))
        + done.stderr
    )
    assert [each for each in (*markers, "secret-marker", "sig=") if each in ours] == []
    sky("down", "-y", "c")
