# ruff: noqa: F811
"""The command line on the k8s bed, as a user with only the permissions that the docs list."""

import re
import shutil
import urllib.request

import pytest

from tests.beds import bed
from tests.beds.ec2 import aws  # noqa: F401
from tests.beds.k8s import BASH_IMAGE
from tests.e2e import test_mounts
from tests.e2e.aws_user import user  # noqa: F401
from tests.e2e.user import until

SPARE = "k8s-node9"


def pod_config(main=None, **spec):
    return {"kubernetes": {"pod_config": {"spec": {"containers": [main or {}], **spec}}}}


def without_programs(*paths):
    """Covers each with a file that cannot be run, in a way that a restricted pod may."""
    items = [{"path": "cover", "fieldRef": {"fieldPath": "metadata.name"}}]
    mounts = [{"name": "covers", "subPath": "cover", "mountPath": path} for path in paths]
    return pod_config({"volumeMounts": mounts}, volumes=[{"name": "covers", "downwardAPI": {"items": items}}])


def fetch(endpoint):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{endpoint}", timeout=2
        ) as got:
            return got.read().decode()
    except OSError:
        return None


def events(sky, cluster):
    return sky("events", cluster).stdout


def test_two_restricted_pods_with_no_python_work_and_an_evicted_worker_leaves_the_logs(sky, k8s):
    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    k8s.patch("namespaces", k8s.name, restricted)
    k8s.equip(sky, image=BASH_IMAGE, non_root=True)
    sky.write("data/seed", "42")
    script = """
        head=${HOSTNAME%-*}-0.${HOSTNAME%-*}
        until getent hosts $head >/dev/null; do sleep 0.1; done
        [ $(getent hosts $head | cut -d' ' -f1) = $(head -1 <<<"$SKYPILOT_NODE_IPS") ] || exit 1
        [ ! -e /var/run/secrets/kubernetes.io ] || exit 3
        [ $(df --output=size /dev/shm | tail -1) -gt 65536 ] || exit 2
        for program in /usr/bin/{sudo,apt,apt-get,rsync} /usr/sbin/sshd; do [ ! -x $program ] || exit 4; done
        echo "rank $SKYPILOT_NODE_RANK: $(id -u) $(cat '/data/$(HOME)$$/seed')"
    """
    bare = without_programs(
        *(f"/usr/bin/{name}" for name in ("sudo", "apt", "apt-get", "rsync")), "/usr/sbin/sshd"
    )
    task = sky.task(num_nodes=2, file_mounts={"/data/$(HOME)$$": "./data"}, config=bare, run=script)
    said = sky.launch("pair", task, infra="k8s").stdout
    assert "rank 0: 4321 42" in said and "rank 1: 4321 42" in said

    assert sky("shell", "pair", "--", "id -u").stdout == "4321\n"
    sky("cp", "data/seed", "pair:copied")
    config = sky.home / ".ssh/config"
    assert sky.run("ssh", "-F", config, "pair-worker1", "hostname").stdout.endswith("-1\n")
    assert sky.run("ssh", "-F", config, "pair", "cat copied").stdout == "42"

    sky("exec", "pair", "-d", "--num-nodes", 2, "echo working; sleep 600")
    sky.await_log("pair", 2, "working", count=2)
    worker = k8s.pods("pair")[1]["metadata"]["name"]
    k8s.call(
        "POST",
        "pods",
        f"{worker}/eviction",
        {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": worker}},
    )
    assert sky.await_job("pair", 2, "FAILED", "FAILED_DRIVER")
    until(lambda: "worker1 is gone (preempted: Evicted" in (sky.cluster("pair")["reason"] or ""))
    until(lambda: len(k8s.pods("pair")) == 1)
    assert sky.log("pair", 2).count("working") == 2
    assert sky("shell", "pair", "--", "cat ~/copied").stdout == "42"
    sky("down", "-y", "pair")
    assert k8s.leftovers() == []
    assert events(sky, "pair").count("Launching 2 nodes") == 2

    sky.launch("again", "true", infra="k8s")
    assert events(sky, "again").count("Launching 1 node") == 1


def test_ports_credentials_and_adoption(sky, k8s):
    k8s.equip(sky)
    sky.write("site/index.html", "served")
    task = sky.task(
        workdir="site",
        resources={"ports": 8000},
        config={"kubernetes": {"remote_identity": "LOCAL_CREDENTIALS"}},
        run="python3 -m http.server 8000",
    )
    assert "credentials for this context are copied" in sky.launch("web", "-d", task, infra="k8s").stderr
    (endpoint,) = sky.cluster("web")["endpoints"].values()
    assert until(lambda: fetch(endpoint)) == "served"
    assert k8s.token in sky("shell", "web", "--", "cat ~/.kube/config").stdout

    (service,) = k8s.items("services")
    balanced = {"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example"}]}}}
    k8s.patch("services", f"{service['metadata']['name']}/status", balanced)
    until(lambda: sky.cluster("web")["endpoints"] == {"8000": "lb.example:8000"})
    sky.launch("web", "--ports", 8001, "true", infra="k8s")
    assert sky.cluster("web")["endpoints"]["8001"] == "lb.example:8001"

    forward = sky.spawn("forward", "web", "0:8000")
    port = re.search(r":(\d+) to", forward.stdout.readline())[1]
    assert fetch(f"127.0.0.1:{port}") == "served"

    sky.kill_server()
    shutil.rmtree(sky.state)
    sky.state.mkdir()
    assert [each["name"] for each in sky.json("status", "--orphans")] == ["web"]
    sky("adopt", "-y", "web")
    assert sky("exec", "web", "cat index.html").stdout.strip() == "served"
    sky("down", "-y", "web")
    until(lambda: not k8s.leftovers())


def test_a_pod_that_is_not_root_mounts_a_bucket(sky, k8s, stores, mirror):
    k8s.equip(sky, non_root=True)
    test_mounts.equip(sky, stores, mirror)
    url = stores.bucket("s3", {"in.txt": "from s3"})
    task = sky.task(
        file_mounts={"/bucket": {"source": url}}, run="cat /bucket/in.txt; id -u >/bucket/out.txt"
    )
    assert "from s3" in sky.launch("mounted", task, infra="k8s").stdout
    sky("down", "-y", "mounted")
    assert (stores.read(f"{url}/out.txt"), k8s.leftovers()) == (b"4321\n", [])


def test_autodown_removes_everything_with_the_server_off_and_is_told_afterwards(sky, k8s):
    k8s.equip(sky)
    sidecar = {"name": "helper", "image": BASH_IMAGE, "command": ["tini", "sleep", "600"]}
    pod = {"pod_config": {"spec": {"containers": [{}, sidecar]}}}
    sky.configure(kubernetes=pod, provision={"autodown_grace": 0})
    script = "echo waiting; [ $SKYPILOT_NODE_RANK = 1 ] || until [ -e /tmp/go ]; do sleep 0.1; done"
    sky.launch("idle", "-d", "--num-nodes", 2, "--ports", 80, "--down", "-i", 0, script, infra="k8s")
    sky.await_log("idle", 1, "waiting", count=2)
    sky.kill_server()
    (job,) = k8s.items("jobs")
    assert job["spec"]["ttlSecondsAfterFinished"] <= 60
    k8s.patch("jobs", job["metadata"]["name"], {"spec": {"ttlSecondsAfterFinished": 0}})
    k8s.kubectl("exec", k8s.pods("idle")[0]["metadata"]["name"], "-c", "task", "--", "touch", "/tmp/go")
    until(lambda: not k8s.leftovers(), what="Kubernetes to remove it all")
    until(lambda: not sky.json("status"))
    assert "autodown, while the server was off" in events(sky, "idle")


def test_a_pod_that_runs_out_of_memory_or_is_deleted_says_so(sky, k8s):
    k8s.equip(sky)
    limited = pod_config({"resources": {"limits": {"memory": "200Mi"}}})
    # Under cgroup v2 the kernel ends the whole container with the hog. The bed has v1, so the script does.
    hog = "tail /dev/zero; sleep 1; kill -INT 1; sleep 600"
    failed = sky.launch("hog", sky.task(config=limited, run=hog), infra="k8s", expect=None)
    assert failed.returncode and "OOMKilled" in failed.stderr

    sky.launch("victim", "true", infra="k8s")
    k8s.call("DELETE", "pods", k8s.pods("victim")[0]["metadata"]["name"])
    until(lambda: not sky.json("status"))
    assert "its pod was deleted from outside" in events(sky, "victim")
    assert k8s.leftovers() == []


def test_what_cannot_fit_is_refused_and_a_full_cluster_fails_over_to_aws(user, k8s):
    k8s.equip(user)
    refused = user.launch("big", "--gpus", "H100:8", "true", infra="k8s", expect=1).stderr
    assert "the largest that fits is H100:4" in refused
    said = user.launch("one", "--gpus", "h100", "echo $SKYPILOT_NUM_GPUS_PER_NODE", infra="k8s").stdout
    (node,) = user.json("gpus", "list", "--infra", "k8s")["H100"]
    assert (said, node["host"], node["accelerator_count"]) == ("1\n", "k8s-node2", 4)
    assert node["free"] <= 3

    places = [{"infra": "k8s", "accelerators": "H100:4"}, {"infra": "aws"}]
    task = user.task(resources={"ordered": places}, run="echo $SKYPILOT_CLUSTER_INFO")
    done = user("launch", "-y", "-c", "burst", "--config", "kubernetes.provision_timeout=0", task)
    assert "no capacity: Unschedulable" in done.stderr and "Insufficient nvidia.com/gpu" in done.stderr
    assert '"cloud": "aws"' in done.stdout
    user("down", "-y", "one", "burst")
    user.await_nothing_left()
    assert k8s.leftovers() == []


@pytest.fixture
def spare(k8s):
    try:
        bed.command("k8s", "add_spare")
        yield SPARE
    finally:
        bed.command("k8s", "remove_spare")


@pytest.mark.timeout(240)
def test_a_node_is_labelled_and_then_lost(sky, k8s, spare):
    k8s.equip(sky)
    k8s.grant("ClusterRole", [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["patch"]}])
    k8s.patch("nodes", f"{spare}/status", {"status": {"capacity": {"nvidia.com/gpu": "2"}}})
    stand_in = "#!/bin/sh\necho 'NVIDIA A100-SXM4-80GB, 81920'\necho 'NVIDIA A100-SXM4-80GB, 81920'"
    k8s.create("configmaps", {"metadata": {"name": "smi"}, "data": {"nvidia-smi": stand_in}})
    mount = {"name": "smi", "mountPath": "/usr/bin/nvidia-smi", "subPath": "nvidia-smi"}
    volume = {"name": "smi", "configMap": {"name": "smi", "defaultMode": 0o755}}
    tolerations = [{"key": "spare", "operator": "Exists"}]
    sky.configure(**pod_config({"volumeMounts": [mount]}, volumes=[volume], tolerations=tolerations))
    until(lambda: "anysky gpus label" in sky("gpus", "list", "--infra", "k8s").stderr)
    rows = [line.split(maxsplit=2) for line in sky("gpus", "label").stdout.splitlines()[1:]]
    assert rows == [["k8s-node2", "ok", "H100, as it was"], [spare, "ok", "A100-80GB"]]
    until(lambda: "A100-80GB" in sky.json("gpus", "list", "--infra", "k8s") and not k8s.leftovers())

    sky.launch("far", "-d", "--gpus", "A100-80GB:2", "echo working; sleep 600", infra="k8s")
    sky.await_log("far", 1, "working")
    bed.command("k8s", "kill", spare)
    until(lambda: f"NodeLost: Kubernetes no longer hears from node {spare}" in events(sky, "far"), 90)
    assert sky.job("far", 1)["status"] == "RUNNING"  # silence proves nothing
    assert "NodeLost" in sky("down", "-y", "far", expect=1).stderr
    (pod,) = k8s.pods("far")
    k8s.call("DELETE", "pods", pod["metadata"]["name"], {"gracePeriodSeconds": 0})
    until(lambda: not sky.json("status"))
    assert k8s.leftovers() == []
