from pathlib import Path

import pytest

from anysky.errors import InvalidInputError, NotSupportedError
from anysky.spec.infra import PROVIDER_NAMES
from anysky.spec.sdk import Dag, Resources, Storage, StorageMode, StoreType, Task, clouds
from anysky.spec.storage import StorageSpec
from anysky.spec.task import Hook


def test_variables_are_filled_in_at_launch_not_at_load():
    mounts = "{/in: $ROOT/in, /out: {name: b, store: $STORE}}"
    task = Task.from_yaml_str(f"envs: {{ROOT: /old, STORE: }}\nfile_mounts: {mounts}")
    with pytest.raises(InvalidInputError, match="STORE has no value yet"):
        task._to_spec()
    spec = task.update_envs({"ROOT": "/new", "STORE": "GCS"})._to_spec()
    assert (spec.file_mounts, spec.storage_mounts["/out"].store) == ({"/in": "/new/in"}, "gcs")


def test_a_task_from_python_equals_one_from_a_file():
    task = Task("a", run="x\r\ny", envs={"N": 1, "B": True}, workdir=Path("src"), num_nodes=2)
    task.set_resources([Resources(clouds.AWS(), accelerators={"T4": 1}), Resources(infra="k8s", cpus="2+")])
    task.set_resources_override({"use_spot": True}).set_inputs("s3://i", 5).set_outputs("s3://o", 0.5)
    task.set_file_mounts({"/a": "a"}).update_file_mounts({"/b": Path("b")})
    task.set_storage_mounts({"/c": Storage("c", stores=[StoreType.S3], mode=StorageMode.COPY)})
    task.setup = "z"
    text = """
{name: a, run: "x\\ny", setup: z, envs: {N: 1, B: true}, workdir: src, num_nodes: 2,
 resources: {use_spot: true, ordered: [{cloud: aws, gpus: T4}, {cloud: kubernetes, cpus: 2+}]},
 inputs: {s3://i: 5}, outputs: {s3://o: 0.5},
 file_mounts: {/a: a, /b: b, /c: {name: c, store: s3, mode: copy}}}
"""
    spec = task._to_spec()
    assert spec == Task.from_yaml_str(text)._to_spec()
    assert spec.storage_mounts == {"/c": StorageSpec("c", store="s3", mode="COPY")}
    assert (spec.run, spec.resources_ordered, task.use_spot) == ("x\ny", True, True)


def test_secrets_are_shown_only_on_request():
    task = Task(secrets={"A": "hunter2", "B": None}).update_envs({"B": "hunter2"})
    assert "hunter2" not in f"{task} {vars(task)} {task.to_yaml_config()} {task._to_spec()}"
    assert task.secrets["A"].get_secret_value() == "hunter2"
    assert task._to_spec().secrets == task.to_yaml_config(include_secrets=True)["secrets"]
    with pytest.raises(InvalidInputError, match="A has no value"):
        Task.from_yaml_config(task.to_yaml_config())._to_spec()


def test_resources_and_their_copies():
    first = Resources(
        infra="aws/us-east-1", accelerators="H100:8", memory="16GB+", ports=[81, 80], autostop=5
    )
    assert (first.cloud, first.region, first.infra) == (clouds.AWS(), "us-east-1", "aws/us-east-1")
    assert (first.accelerators, first.memory, first.ports) == ({"H100": 8}, "16+", ["80-81"])
    assert (first.disk_size, first.use_spot, first.autostop_config.idle_seconds) == (256, False, 300)
    second = first.copy(infra="gcp", accelerators=None, image_id={None: "i"})
    assert (second.infra, second.accelerators, second.memory) == ("gcp", None, "16+")
    assert second.image_id == {None: "i"}
    assert first.copy() == first != second
    assert Resources(labels={"a": "b"}).copy(labels=None).labels is None
    assert Task(resources=Resources(hooks=[{"run": "x"}]).copy(cpus=1))._to_spec().hooks == (Hook("x"),)


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda: Resources(cpus="many"), "Resources: cpus: 'many'"),
        (lambda: Resources(infra="aws", region="x"), "cannot be used together"),
        (lambda: Resources(accelerators={"T4": 1, "L4": 1}), "one kind"),
        (lambda: Resources().copy(cpu=1), "Did you mean 'cpus'"),
        (lambda: Task(run=print), "but found a Python"),
        (lambda: Task(num_nodes=0), "least is 1"),
        (lambda: Task(envs={"a-b": 1}), "variable's name"),
        (lambda: Task(resources=[]), "set_resources takes"),
        (lambda: Task(file_mounts={"/a": "a"}, storage_mounts={"/a": Storage("a")}), "in both"),
        (lambda: Task.from_yaml("missing.yaml"), "no such file"),
        (lambda: Task.from_yaml_str("run: a\nrnu: b"), ":2:1: Unknown key"),
        (lambda: Storage(mode="link"), "not one of"),
        (lambda: Task() >> Task(), "with Dag"),
    ],
)
def test_bad_arguments(build, error):
    with pytest.raises(InvalidInputError, match=error):
        build()


def test_a_service_can_be_set_and_removed():
    task = Task(run="serve").set_service({"readiness_probe": "/health", "replicas": 2})
    spec = Task(run="serve").set_service(task.service)._to_spec().service
    assert (spec.readiness_probe.path, spec.replica_policy.min_replicas) == ("/health", 2)
    assert task.set_service(None)._to_spec().service is None
    with pytest.raises(InvalidInputError, match="replicas"):
        task.set_service({"replicas": "many"})


def test_one_task_cannot_hold_a_pipeline():
    with pytest.raises(NotSupportedError):
        Task.from_yaml_str("run: a\n---\nrun: b")


def test_a_dag_collects_and_orders_tasks():
    with Dag() as dag:
        c, a, b = Task("c"), Task.from_yaml_str("name: a"), Task("b")
        a >> b >> c
    Task("outside")
    assert [task.name for task in dag._to_specs()] == ["a", "b", "c"]
    assert dag.is_chain()
    dag.add_edge(a, c)
    assert not dag.is_chain()
    dag.add_edge(c, a)
    with pytest.raises(InvalidInputError, match="wait for each other"):
        dag._to_specs()


def test_each_provider_has_a_class():
    assert {kind().canonical_name() for kind in clouds.Cloud.__subclasses__()} == set(PROVIDER_NAMES)
