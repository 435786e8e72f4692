"""Public task files must mean here what they mean to SkyPilot."""

import json

import jsonschema
import msgspec
import pytest
import yaml

from anysky.spec.problems import Report
from anysky.spec.schemas import schema_text
from anysky.spec.sdk import Task
from anysky.spec.task import GitSource, TaskSpec
from anysky.spec.task_file import read_task_file

SUMMARY_KEYS = ("cpus", "memory", "use_spot", "disk_size", "ports", "cloud", "region")


@pytest.fixture(scope="module")
def readings(shared_data):
    folder = shared_data / "task-files"
    expected = json.loads((folder / "expected.json").read_text())
    return {folder / name: reading for name, reading in expected.items()}


@pytest.fixture(scope="module")
def accepted(readings):
    files = {path: reading for path, reading in readings.items() if reading["accepted"]}
    assert len(files) == 510
    return files


def load(path, reading):
    report = Report(str(path))
    file = read_task_file(path, report)
    for draft in file.tasks:
        # SkyPilot's loader was given the same variables for every task of a file.
        draft.give(reading.get("dummy_envs"), reading.get("dummy_secrets"))
    return file, [draft.finish(report, variables_may_wait=True) for draft in file.tasks], report


def our_option(resources):
    accelerators, autostop, recovery = resources.accelerators, resources.autostop, resources.job_recovery
    return {
        "accelerators": accelerators and {accelerators.label: accelerators.count},
        **{key: getattr(resources, key) for key in ("cloud", "region", "zone", "instance_type", "use_spot")},
        **{key: getattr(resources, key) for key in ("disk_size", "disk_tier", "docker_image")},
        "cpus": resources.cpus and str(resources.cpus),
        "memory": resources.memory and str(resources.memory),
        "ports": list(resources.ports) or None,
        "image_id": {
            key if key != "*" else resources.region or "*": id for key, id in resources.image_id.items()
        },
        "autostop": autostop
        and {
            "enabled": autostop.idle_seconds >= 0,
            "idle_minutes": autostop.idle_seconds / 60,
            "down": autostop.down,
        },
        "job_recovery": recovery and [recovery.strategy, recovery.max_restarts_on_errors],
        "labels": resources.labels or None,
    }


def their_option(option):
    """The same facts in our terms: a container has a field of its own, and 256.0 GB is 256."""
    option = dict(option)
    images, recovery = option["image_id"] or {}, option["job_recovery"]
    if len(images) == 1 and (image := next(iter(images.values()))).startswith("docker:"):
        images, option["docker_image"] = {}, image.removeprefix("docker:")
    return option | {
        "image_id": images,
        "memory": option["memory"] and option["memory"].removesuffix(".0"),
        "job_recovery": recovery and [recovery["strategy"], recovery.get("max_restarts_on_errors", 0)],
    }


def canonical(values):
    """Numbers as floats and keys sorted, so that equal values sort alike."""
    return [json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True) for value in values]


def our_service(task):
    if task.pool:
        least, most = task.pool.min_workers, task.pool.max_workers
        path, delay, target = "/", 1200, None  # SkyPilot reads a pool as a service with no probe
    elif task.service:
        policy, probe = task.service.replica_policy, task.service.readiness_probe
        least, most, target = policy.min_replicas, policy.max_replicas, policy.target_qps_per_replica
        path, delay = probe.path, probe.initial_delay_seconds
    else:
        return None
    return {
        "min_replicas": least,
        "max_replicas": most,
        "readiness_path": path,
        "initial_delay_seconds": delay,
        "target_qps_per_replica": target,
    }


def our_task(task):
    options = [our_option(resources) for resources in task.resources]
    varies = {key for key in SUMMARY_KEYS if any(option[key] != options[0][key] for option in options)}
    in_order = list if task.resources_ordered else sorted
    workdir = task.workdir
    return {
        "name": task.name,
        "num_nodes": task.num_nodes,
        "accelerators": sorted(set(canonical(o["accelerators"] for o in options if o["accelerators"]))),
        **{key: None if key in varies else options[0][key] for key in SUMMARY_KEYS},
        "varies": varies,
        "env_names": sorted(task.envs),
        "secret_names": sorted(task.secrets),
        "has_service": task.service is not None,
        "has_pool": task.pool is not None,
        "service": our_service(task),
        "workdir": msgspec.to_builtins(workdir) if isinstance(workdir, GitSource) else workdir,
        "file_mounts": task.file_mounts,
        "storage_mounts": {
            path: {
                "name": bucket.name,
                "source": list(bucket.source) if isinstance(bucket.source, tuple) else bucket.source,
                "mode": bucket.mode,
                "persistent": bucket.persistent,
            }
            for path, bucket in task.storage_mounts.items()
        },
        "options_ordered": task.resources_ordered,
        "resource_options": in_order(canonical(options)),
    }


def their_task(task):
    in_order = list if task["options_ordered"] else sorted
    return task | {
        "accelerators": sorted(set(canonical(task["accelerators"]))),
        "memory": task["memory"] and task["memory"].removesuffix(".0"),
        "varies": set(task["varies"]),
        "resource_options": in_order(canonical(map(their_option, task["resource_options"]))),
    }


def kind_of(file, tasks):
    if len(tasks) > 1:
        return "job_group" if file.header and file.header.execution == "parallel" else "pipeline"
    return "pool" if tasks[0].pool else "service" if tasks[0].service else "task"


def test_accepted_files_have_the_same_meaning(accepted):
    differences = []
    for path, reading in accepted.items():
        file, tasks, report = load(path, reading)
        if report.errors:
            differences.append((path, report.errors))
            continue
        name = file.header.name if file.header else tasks[0].name if len(tasks) == 1 else None
        assert (kind_of(file, tasks), name) == (reading["kind"], reading["dag_name"]), path
        for task, expected in zip(tasks, reading["tasks"], strict=True):
            ours, theirs = our_task(task), their_task(expected)
            assert ours.keys() == theirs.keys()
            differences += [(path, key, ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]]
    assert not differences, "\n".join(map(str, differences))


def test_they_survive_the_wire(accepted):
    for path, reading in accepted.items():
        for task in load(path, reading)[1]:
            assert msgspec.json.decode(msgspec.json.encode(task), type=TaskSpec) == task, path


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_sdk_reads_and_writes_them_alike(accepted):
    for path, reading in accepted.items():
        file, tasks, _ = load(path, reading)
        if len(tasks) == 1 and not file.header:
            config = Task.from_yaml(path).to_yaml_config(include_secrets=True)
            again = Task.from_yaml_config(config, reading["dummy_envs"], reading["dummy_secrets"])._to_spec()
            assert our_task(again) == our_task(tasks[0]), path
            assert msgspec.structs.replace(again, resources=tasks[0].resources) == tasks[0], path


def test_the_schema_accepts_them(accepted):
    validator = jsonschema.Draft7Validator(json.loads(schema_text("task")))
    for path in accepted:
        for document in yaml.load_all(path.read_bytes(), yaml.CSafeLoader):
            assert validator.is_valid(document), path


def test_files_that_skypilot_refuses_get_a_note_or_the_cause(readings):
    advice = {
        "spot_recovery": (True, "former spelling of 'job_recovery'"),
        "tf_version": (True, "former spelling of 'runtime_version'"),
        "candidates": (True, None),
        "storage_mounts": (False, "under `file_mounts`"),
        "target_qps_per_replica": (False, "Scaling needs `target_qps_per_replica`"),
    }
    refused = {path: reading for path, reading in readings.items() if not reading["accepted"]}
    assert len(refused) == 19
    for path, reading in refused.items():
        valid, words = next(verdict for key, verdict in advice.items() if key in reading["error"])
        _, tasks, report = load(path, reading)
        assert "candidates" not in reading["error"] or len(tasks[0].resources) > 1, path
        assert (not report.errors) == valid, (path, report.errors)
        problems = report.warnings if valid else report.errors
        assert words is None or any(words in problem.message for problem in problems), path
