"""The parts of the Kubernetes driver that need no cluster."""

import json
import os
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from anysky.nodes.holder import holder_arguments
from anysky.providers.errors import BadRequest, CredentialsError, NotSetUp
from anysky.providers.kubernetes import accelerators, kubeconfig, pod_states, scheduling, startup
from anysky.providers.kubernetes.inventory import quantity, read_node
from anysky.providers.kubernetes.kubeconfig import KubeContext
from anysky.providers.kubernetes.notes import notes_for
from anysky.providers.kubernetes.pod import Pod
from anysky.providers.kubernetes.settings import Settings
from anysky.spec.config import Config
from anysky.spec.resources import ResourceSpec
from tests.e2e.user import until

GKE, PRODUCT = "cloud.google.com/gke-accelerator", "nvidia.com/gpu.product"
KARPENTER = "karpenter.k8s.aws/instance-gpu-"
TPU = {
    "cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice",
    "cloud.google.com/gke-tpu-topology": "4x4",
}


def node(name="n", labels=(), resource="nvidia.com/gpu", ready="True", **spec):
    status = {
        "allocatable": {"cpu": "7500m", "memory": "32Gi", resource: "4"},
        "conditions": [{"type": "Ready", "status": ready}],
        "addresses": [{"type": "InternalIP", "address": f"ip-of-{name}"}],
    }
    whole = {"metadata": {"name": name, "labels": dict(labels)}, "spec": spec, "status": status}
    return read_node(json.dumps(whole).encode())


def settings(**section):
    return Settings(Config({"kubernetes": section}), KubeContext("here", "default", {}, {}))


def needs(nodes, cards=None, count=1, use_spot=False, **section):
    group = SimpleNamespace(count=count, offer=SimpleNamespace(accelerators=cards, use_spot=use_spot))
    return scheduling.needs_of(group, nodes, settings(**section))


def chosen(nodes, wanted, spec=None):
    """The nodes that the affinity lets a pod onto, by the scheduler's rules."""
    spec = spec or {}
    scheduling.constrain(spec, wanted, {})
    (required,) = spec["affinity"]["nodeAffinity"].values()

    def meets(each, term):
        facts = {**each.labels, "metadata.name": each.name}
        return all(facts.get(rule["key"]) in rule["values"] for rules in term.values() for rule in rules)

    return "".join(each.name for each in nodes if any(meets(each, t) for t in required["nodeSelectorTerms"]))


def test_quantities():
    assert list(map(quantity, ("250m", "2", "1Ki", "1k", "1.5Gi", "1e3", "2E", None))) == [
        *(0.25, 2, 1024, 1000, 1.5 * 2**30, 1000, 2e18, 0)
    ]


def test_a_model_is_found_under_every_label_and_value_that_means_it():
    nodes = [
        node("a", {GKE: "nvidia-h100-80gb"}),
        node("b", {GKE: "nvidia-h100-mega-80gb"}),
        node("c", {PRODUCT: "NVIDIA-H100-80GB-HBM3"}),
        node("d", {PRODUCT: "NVIDIA-H100-PCIe"}),
        node("e", {f"{KARPENTER}name": "h100"}),
        node("f", {"gpu.nvidia.com/class": "H100_NVLINK_80GB"}),
        node("g", {"skypilot.co/accelerator": "h100"}),
        node("h", {f"{KARPENTER}name": "a100", f"{KARPENTER}memory": "40960"}),
        node("i", {f"{KARPENTER}name": "a100", f"{KARPENTER}memory": "81920"}),
        node("j", {GKE: "nvidia-a100-80gb"}),
        node("k", {PRODUCT: "NVIDIA-A100-SXM4-80GB-MIG-1g.10gb"}),
        node("l", {GKE: "nvidia-l4"}),
        node("m", {PRODUCT: "NVIDIA-L40S"}),
        node("n", {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}, "amd.com/gpu"),
    ]
    wanted = {"H100": "abcdefg", "A100": "h", "A100-80GB": "ij", "L4": "l", "MI300X": "n"}
    assert {name: chosen(nodes, needs(nodes, {name: 2})) for name in wanted} == wanted
    assert {name: chosen(nodes, needs(None, {name: 2})) for name in list(wanted)[:4]} == dict(
        list(wanted.items())[:4]
    )
    assert needs(nodes, {"MI300X": 2}).devices == {"amd.com/gpu": 2}
    assert chosen(nodes, needs([], {"H100": 1}, autoscaler="gke")) == "ab"
    assert node().kind.name == accelerators.UNLABELLED


def test_a_tpu_slice_is_taken_whole():
    nodes = [node(name, TPU, "google.com/tpu") for name in "abcd"]
    assert nodes[0].kind.name == "tpu-v5litepod-16"
    for seen in (nodes, None):
        whole = needs(seen, {"tpu-v5litepod-16": 1}, count=4)
        assert (whole.devices, whole.shares_node_pool, chosen(nodes, whole)) == (
            {"google.com/tpu": 4},
            True,
            "abcd",
        )
        with pytest.raises(BadRequest, match="num_nodes: 4"):
            needs(seen, {"tpu-v5litepod-16": 1})


def test_every_constraint_holds_together_with_the_users_own_affinity():
    spot, card = {"cloud.google.com/gke-spot": "true"}, {GKE: "nvidia-l4"}
    nodes = [
        node("a", {**spot, **card, "zone": "1", "team": "x"}),
        node("b", {**spot, **card, "zone": "1"}),
        node("c", {**spot, **card, "zone": "1"}),
        node("d", {**spot, **card, "zone": "2", "team": "x"}),
        node("e", {**card, "zone": "1", "team": "x"}),
        node("f", {**spot, "zone": "1", "team": "x"}),
    ]
    allowed = {"label_selector": {"team": "x"}, "ips": ["ip-of-b"]}
    wanted = needs(nodes, {"L4": 1}, use_spot=True, allowed_nodes=allowed)
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["1"]}]}]
    own = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    assert chosen(nodes, wanted, {"affinity": own}) == "ab"
    assert {each["key"] for each in wanted.tolerations} == {"nvidia.com/gpu", *spot}
    hosts = scheduling.hosts_of("here", nodes, Counter(), settings(allowed_nodes=allowed))
    assert "".join(host.name for host in hosts) == "abdef"


def test_only_nodes_that_would_take_the_pod_are_offered():
    def taint(key, effect="NoSchedule"):
        return [{"key": key, "value": "v", "effect": effect}]

    nodes = [
        node("a", taints=taint("nvidia.com/gpu")),
        node("b", taints=taint("ours")),
        node("c", taints=taint("theirs", "PreferNoSchedule")),
        node("d", taints=taint("theirs")),
        node("e", unschedulable=True),
        node("f", ready="Unknown"),
    ]
    tolerant = settings(pod_config={"spec": {"tolerations": [{"key": "ours", "value": "v"}]}})
    hosts = scheduling.hosts_of("here", nodes, Counter(a=1, b=9), tolerant)
    assert [(h.name, h.only_for_cards, len(h.cards), sum(c.free for c in h.cards)) for h in hosts] == [
        *(("a", True, 4, 3), ("b", False, 4, 0), ("c", False, 4, 4))
    ]


def test_pod_config_reaches_the_tasks_container_and_other_containers_become_sidecars():
    own = {"name": "ray-node", "image": "mine", "volumeMounts": [{"name": "big", "mountPath": "/dev/shm/"}]}
    pod = Pod(
        {},
        {"image": "default"},
        {"spec": {"containers": [{"name": "proxy", "image": "p"}, own], "volumes": None}},
    )
    pod.mount("shm", {"emptyDir": {}}, "/dev/shm")
    assert [(each["image"], each["volumeMounts"]) for each in pod.spec["containers"]] == [
        ("mine", own["volumeMounts"])
    ]
    assert [(each["name"], each["restartPolicy"]) for each in pod.spec["initContainers"]] == [
        ("proxy", "Always")
    ]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"containers": []}, "has `containers` at its top"),
        ({"spec": {"containers": {"env": []}}}, "needs a list at `spec.containers`"),
        ({"spec": {"containers": [{"env": ["A=1"]}]}}, r"needs a map at `spec.containers\[0\].env\[0\]`"),
        ({"spec": {"containers": [{"command": ["x"]}]}}, "cannot set .*command"),
        ({"spec": {"restartPolicy": "Always"}}, "cannot change `spec.restartPolicy`"),
    ],
)
def test_a_pod_config_that_cannot_work_is_refused_by_place(given, said):
    with pytest.raises(BadRequest, match=said):
        Pod({}, {}, given)


def test_a_contexts_own_settings_win_and_those_without_effect_are_noted():
    own = {"here": {"namespace": "b", "autoscaler": "gke", "apt_mirrors": ["m"]}, "there": {"namespace": "c"}}
    here = settings(namespace="a", context_configs=own)
    assert (here.namespace, here.provision_seconds, settings().provision_seconds) == ("b", 900, 10)
    assert notes_for(here, ResourceSpec(), None, 0) == [
        "`kubernetes.apt_mirrors` has no effect on Kubernetes."
    ]


@pytest.mark.parametrize(
    ("status", "said", "is_preempted"),
    [
        (
            {"reason": "Evicted", "message": "The node was low on resource: memory."},
            "Evicted: The node was",
            True,
        ),
        (
            {
                "reason": "Evicted",
                "message": "Pod ephemeral local storage usage exceeds the total limit of containers 2Mi.",
            },
            "Evicted: Pod ephemeral",
            False,
        ),
        (
            {
                "conditions": [
                    {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
                ]
            },
            "Preempted on node n",
            True,
        ),
        ({"reason": "OutOfcpu", "message": "Pod was rejected"}, "OutOfcpu: Pod was rejected", False),
    ],
)
def test_a_pod_that_was_taken_away_counts_as_preempted_unless_it_was_its_own_doing(
    status, said, is_preempted
):
    pod = {"metadata": {}, "spec": {"nodeName": "n"}, "status": {"phase": "Failed", **status}}
    verdict = pod_states.of_pod(pod, pod_states.ProviderTimeouts(0, 10), [])
    assert (verdict.state, verdict.reason[: len(said)], verdict.is_preempted) == ("gone", said, is_preempted)


def starting(seconds, events=(), **waiting):
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": "1970-01-01T00:00:01Z"}
    statuses = [{"name": "task", "image": "big", "state": {"waiting": waiting}}]
    status = {"phase": "Pending", "conditions": [scheduled], "containerStatuses": statuses}
    pod = {"metadata": {}, "spec": {"nodeName": "n"}, "status": status}
    return pod_states.of_pod(pod, pod_states.ProviderTimeouts(seconds, 10), list(events))


def test_a_long_pull_outlasts_harmless_warnings_and_a_broken_connection():
    pulling = {"type": "Normal", "reason": "Pulling", "message": 'Pulling image "big"'}
    going = starting(300, [pulling, {"type": "Warning", "reason": "FailedToRetrieveImagePullSecret"}])
    assert (going.reason, going.failure) == ('pulling image "big"', None)
    assert starting(300, [pulling, {"type": "Warning", "reason": "FailedMount"}]).failure
    broken = {"reason": "ErrImagePull", "message": "failed to copy: read tcp: connection reset by peer"}
    assert starting(300, **broken).failure is None
    assert starting(1000, **broken).failure
    assert starting(30, reason="ErrImagePull", message="dial tcp: no such host").failure


def test_a_pod_finds_the_driver_that_gke_mounts(tmp_path):
    script = startup._PREFLIGHT.replace(startup.GKE_DRIVER, str(tmp_path))
    env = {"PATH": os.path.dirname(sys.executable), "LD_LIBRARY_PATH": "/cuda"}

    def seen():
        words = ["/bin/bash", "-c", script, "anysky", "--", "-c", "echo $PATH $LD_LIBRARY_PATH $LIBRARY_PATH"]
        return subprocess.check_output(words, env=env, stdin=subprocess.DEVNULL, text=True).split()

    assert seen() == list(env.values())
    (tmp_path / "lib64").mkdir()
    (tmp_path / "lib64" / "libcuda.so.1").touch()
    assert seen() == [f"{env['PATH']}:{tmp_path}/bin", f"/cuda:{tmp_path}/lib64", f"{tmp_path}/lib64"]


@pytest.mark.parametrize(
    ("cluster", "exempt", "proxy"),
    [
        ({"server": "https://10.1.2.3"}, "", "http://gate:8888"),
        ({"server": "https://api.notcorp.example"}, "corp.example,10.0.0.0/8", "http://gate:8888"),
        ({"server": "https://10.1.2.3", "proxy-url": "http://own"}, "", "http://own"),
        ({"server": "https://10.1.2.3:6443"}, "a.example, 10.0.0.0/8", None),
        ({"server": "api.corp.example:6443"}, ".CORP.example", None),
        ({"server": "https://api.corp.example"}, "*", None),
        ({"server": "https://127.0.0.1:6443"}, "", None),
    ],
)
def test_the_proxy_variables_apply_as_for_kubectl(tmp_path, cluster, exempt, proxy):
    contexts, clusters = [{"name": "a", "context": {"cluster": "c"}}], [{"name": "c", "cluster": cluster}]
    (tmp_path / "config").write_text(json.dumps({"contexts": contexts, "clusters": clusters}))
    found = kubeconfig.load([str(tmp_path / "config")], {"HTTPS_PROXY": "gate:8888", "no_proxy": exempt})
    assert found.contexts["a"].cluster.get("proxy-url") == proxy


def test_kubeconfigs_merge_as_for_kubectl_and_a_bad_one_quotes_nothing(tmp_path):
    first, second = tmp_path / "first", tmp_path / "deep" / "second"
    second.parent.mkdir()
    first.write_bytes(
        b"\xef\xbb\xbfcontexts:\r\n- {name: a, context: {cluster: c, user: u, namespace: n}}\r\nusers:\r\n"
    )
    second.write_text("""
        current-context: a
        contexts: [{name: a, context: {namespace: hidden}}]
        clusters: [{name: c, cluster: {server: "host:6443"}}]
        users: [{name: u, user: {tokenFile: token}}]
    """)
    paths = kubeconfig.kubeconfig_paths(
        {"KUBECONFIG": os.pathsep.join(map(str, (first, "", "/absent", second)))}
    )
    merged = kubeconfig.load(paths, {})
    context = merged.contexts[merged.current]
    assert (context.namespace, context.server) == ("n", "https://host:6443")
    assert context.user == {"tokenFile": str(second.with_name("token"))}
    for text, said in (
        ("a: 1\ntoken: hunter2: x", "first:2 is not valid YAML$"),
        ("- x", "is not a kubeconfig"),
    ):
        first.write_text(text)
        with pytest.raises(CredentialsError, match=said):
            kubeconfig.load(paths, {})
    with pytest.raises(NotSetUp):
        kubeconfig.load([str(tmp_path / "absent")], {})


def test_a_holder_restarts_a_killed_supervisor_and_ends_once_the_node_is_released(tmp_path):
    stand_in = tmp_path / "a python"
    stand_in.write_text("#!/bin/sh\n[ -e ran ] || { : >ran; kill -9 $$; }\nmv holder.pipe ended\n")
    stand_in.chmod(0o755)
    pipe = tmp_path / "node" / "holder.pipe"
    holder = subprocess.Popen(["bash", *holder_arguments(str(pipe.parent), gives_up=False)])
    try:
        until(pipe.exists)
        pipe.write_text(f"{stand_in}\nagent\n")
        assert holder.wait(30) == 0
    finally:
        holder.kill()


def test_a_holder_with_autodown_ends_if_no_server_comes(tmp_path):
    *arguments, _patience = holder_arguments(str(tmp_path), gives_up=True)
    done = subprocess.run(["bash", *arguments, "0"], capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stderr) == (0, "no server came for this node\n")
