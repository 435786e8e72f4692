"""Each of SkyPilot's keys has an effect, or is in the manual's tables and answers as they say."""

import functools
import json
import re
from pathlib import Path

import yaml

from anysky.errors import AnyskyError
from anysky.spec import support
from anysky.spec.config import Config, load_client_config
from anysky.spec.config_effects import ineffective_keys
from anysky.spec.formats.config import CONFIG, TASK_CONFIG
from anysky.spec.infra import PROVIDER_NAMES
from anysky.spec.problems import Report
from anysky.spec.task_file import parse_task_file
from anysky.spec.volume_file import read_volume
from anysky.storage import mounts
from tests.compat import page, source, surface

# What a key needs beside it, to be valid.
BESIDE = {
    "resources.accelerator_args": {"resources": {"accelerators": "tpu-v4-8"}},
    "resources.autostop": {"resources": {"autostop": {"idle_minutes": 1}}},
    "resources.job_recovery": {"resources": {"job_recovery": {"strategy": "EAGER_NEXT_REGION"}}},
    "file_mounts": {"file_mounts": {"/data": {"name": "bucket", "mode": "MOUNT_CACHED"}}},
    "service": {"service": {"ports": 80, "readiness_probe": {"path": "/"}}},
    "service.replica_policy": {
        "service": {"replica_policy": {"min_replicas": 1, "max_replicas": 2, "target_qps_per_replica": 1}}
    },
    "pool": {"pool": {}},
}
# The code that reads files and describes them. To have an effect, a key must be read by other code.
ONLY_READING = ("spec/formats/", "spec/sdk/", "spec/clouds/", "spec/config_effects.py", "spec/support.py")


def values(text):
    return [yaml.safe_load(value) for value in text.split("|")]


def with_value(document, path, value):
    first, _, rest = path.partition(".")
    first = first.replace("*", "/data")
    return document | {first: with_value(document.get(first, {}), rest, value) if rest else value}


def read(*documents):
    report = Report()
    file = parse_task_file("\n---\n".join(map(json.dumps, documents)), report)
    tasks = [draft.finish(report) for draft in file.tasks]
    report.raise_errors()
    return file.header, tasks


@functools.cache
def words_read():
    """Attributes and quoted names."""
    return set(re.findall(r"""(?:\w[\])]*\.|["'])(?=(\w+))""", source.text_outside(*ONLY_READING)))


def options_for_rclone(document):
    """These are passed on whole, so no code names them."""
    _, (task,) = read(document)
    return {key for mount in task.storage_mounts.values() for key in mounts.cache_options(mount, Config())}


def outcome_of(name, before, after):
    def is_named(text):
        return name.rpartition(".")[2] in text

    try:
        _, (task,) = read(after)
        support.check_volumes(task)
        for target, mount in task.storage_mounts.items():
            mounts.check_spec(target, mount)
    except AnyskyError as error:
        return page.REFUSED if is_named(str(error)) else str(error)
    assert task != read(before)[1][0], f"{name} is dropped: {after}"
    notes = [
        note for target, mount in task.storage_mounts.items() for note in mounts.idle_keys(target, mount)
    ]
    for_clusters, for_jobs = support.launch_notes(task), support.job_notes(task)
    if any(f"`{name}`" in note or f"`{name.rpartition('.')[2]}`" in note for note in for_clusters + for_jobs):
        return page.NOTED
    return page.NOTED if any(map(is_named, notes)) and "source" not in name else None


def test_task_keys_that_do_not_work_are_exactly_those_that_the_manual_lists():
    found = {}
    for section, keys in surface.TASK_KEYS.items():
        before = {"run": "true"} | BESIDE.get(section, BESIDE.get(section.partition(".")[0], {}))
        for key, text in keys.items():
            name = f"{section}.{key}".strip(".")
            files = {str(value): with_value(before, name, value) for value in values(text)}
            outcomes = {value: outcome_of(name, before, after) for value, after in files.items()}
            if len(set(outcomes.values())) > 1:
                found |= {f"{name}: {value}": outcome for value, outcome in outcomes.items()}
            elif outcome := outcomes.popitem()[1]:
                found[name] = outcome
            elif key not in words_read() | options_for_rclone(files.popitem()[1]) | {"*"}:
                found[name] = page.ALREADY_SO
    assert {name: what for name, what in found.items() if what} == page.listed("Task keys")


def test_each_key_of_a_header_changes_the_job():
    header, tasks = {"name": "group", "execution": "parallel"}, [{"name": "a", "run": "a"}, {"name": "b"}]
    for key, text in surface.HEADER_KEYS.items():
        for value in values(text):
            assert read(header | {key: value}, *tasks)[0] != read(header, *tasks)[0], key
        assert key in words_read()


def test_each_key_of_a_volume_file_changes_the_volume():
    least = {"name": "data", "type": "k8s-pvc", "size": 1}
    for key, text in surface.VOLUME_KEYS.items():
        for value in values(text):
            assert read_volume(None, least | {key: value}) != read_volume(None, least), key
            assert words_read() >= {key, *(value if key == "config" else ())}


def config_keys():
    return [
        f"{section}.{key}".strip(".") for section, keys in surface.CONFIG_KEYS.items() for key in keys.split()
    ]


def is_in(record, name):
    for step in name.split("."):
        if step not in record.fields:
            return False
        record = getattr(record.fields[step], "shape", record.fields[step])
    return True


def test_config_keys_are_taken_where_skypilot_takes_them():
    assert [name for name in config_keys() if not is_in(CONFIG, name.rstrip("+"))] == []
    assert [name for name in config_keys() if name.endswith("+") and not is_in(TASK_CONFIG, name[:-1])] == []


def test_config_keys_take_skypilots_choices():
    for name, choices in surface.CONFIG_CHOICES.items():
        for choice in choices.split():
            Path(".sky.yaml").write_text(json.dumps(with_value({}, name, choice)))
            assert load_client_config().get(name) == choice


def test_config_keys_that_do_not_work_are_exactly_those_that_the_manual_lists():
    found = {}
    for name in {".".join(name.rstrip("+").split(".")[:2]) for name in config_keys()}:
        try:
            notes = ineffective_keys(with_value({}, name, "set"), PROVIDER_NAMES)
        except AnyskyError as error:
            found[name] = page.REFUSED if name in error.message and error.hint else str(error)
            continue
        if notes:
            has_reason = f"`{name}` has no effect: " in notes[0] and "no such setting" not in notes[0]
            found[name] = page.NOTED if has_reason else notes
        elif name.rpartition(".")[2] not in words_read():
            found[name] = "nothing reads it"
    assert found == page.listed("Config keys")
