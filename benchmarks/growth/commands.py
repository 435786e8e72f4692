"""Whole commands, each case with a server of its own: the CPU time of the client, server and agent."""

import contextlib
import csv
import functools
import itertools
import json
import resource
import sys

import psutil

from benchmarks.copies import multiply, multiply_managed_job
from benchmarks.measuring import MeasurementError
from benchmarks.subjects import dags
from benchmarks.tools import CATALOG
from tests.e2e.user import PROGRAM, User

_SUBMIT = """
import sys, anysky as sky
task = sky.Task(run="sleep 600").set_resources(sky.Resources(accelerators="L4"))
for _ in range(int(sys.argv[1])):
    sky.get(sky.exec(task, "c"))
sky.get(sky.cancel("c", all=True))
print(sum(job.status == "CANCELLED" for job in sky.get(sky.queue("c"))), "cancelled")
"""


def _case(prepare):
    """`prepare` gives the command, and a text that it must print so many times."""

    @functools.wraps(prepare)
    def cpu_seconds(folder, size):
        user = User(folder)
        try:
            command, text, times = prepare(user, size)
            user("status")
            before = _cpu_seconds(user)
            done = user.run(*command)
            seconds = _cpu_seconds(user) - before
        finally:
            user.leave()
        if (found := done.stdout.count(text)) != times:
            raise MeasurementError(f"{text!r} came {found} times, not {times}, in:\n{done.stdout[-2000:]}")
        return seconds

    return cpu_seconds


def _cpu_seconds(user):
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    for process in (psutil.Process(user.server_pid), *user.node_processes()):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


@_case
def queued_jobs(user, count):
    user.add_fake_gpus("NVIDIA L4", 1, 23034)
    user.launch("c", "--gpus", "L4", "true")
    return (sys.executable, "-c", _SUBMIT, count), f"{count} cancelled", 1


@_case
def finished_jobs(user, count):
    _with_ended_cluster(user, count, jobs={"id": "n"})
    return (PROGRAM, "queue", "c"), "SUCCEEDED", count


@_case
def histories(user, count):
    _with_ended_cluster(user, count, events={"sequence": "sequence + 100 * n"})
    return (PROGRAM, "events", "c"), "Cluster c is down", count


@_case
def past_clusters(user, count):
    copy = "'copy-' || n"
    spans = {"id": "NULL", "cluster_id": copy, "group_name": copy}
    _with_ended_cluster(
        user,
        count,
        clusters={"id": copy, "name": copy},
        usage=spans,
        node_groups={"name": copy, "cluster_id": copy},
    )
    return (PROGRAM, "cost-report", "--all"), "copy-", count - 1


def _with_ended_cluster(user, copies, **differences):
    user.launch("c", "true")
    user("down", "-y", "c")
    user("api", "stop")
    multiply(user.state / "state.db", copies, differences)


@_case
def finished_managed_jobs(user, count):
    user("jobs", "launch", "-y", "--infra", "local", "true")
    user("down", "-y", "sky-cmd-1", expect=None)
    user("api", "stop")
    multiply_managed_job(user.state / "state.db", count)
    return (PROGRAM, "jobs", "queue", "--all"), "sky-cmd", count


@_case
def log_lines(user, count):
    user.launch("c", "true")
    return (PROGRAM, "exec", "c", f"yes {'@' * 99} | head -n {count}"), "@" * 99 + "\n", count


@_case
def one_line(user, size):
    user.launch("c", "true")
    return (PROGRAM, "exec", "c", f"head -c {size} /dev/zero | tr '\\0' '\\100'"), "@", size


@_case
def workdir_files(user, count):
    for number in range(count):
        user.write(f"work/package{number // 50}/module{number}.py", f"# {number:17}\n" * 100)
    user.launch("c", "true")
    return (PROGRAM, "exec", "--workdir", "work", "c", "find . -type f"), "/module", count


@_case
def task_variables(user, count):
    envs = {f"NAME_{number}": f"value {number}" for number in range(count)}
    user.launch("c", "true")
    return (PROGRAM, "exec", "c", user.task(envs=envs, run="env")), "=value", count


@_case
def alternatives(user, count):
    choices = [{"cpus": f"{number % 50 + 1}+", "memory": f"{number // 50 + 1}+"} for number in range(count)]
    return _plan(user, [{"resources": {"any_of": choices}}])


@_case
def catalog_rows(user, count):
    """Real rows, repeated under other names. The command is the first to read them."""
    with (CATALOG / "aws" / "vms.csv").open(newline="") as real:
        header, *rows = csv.reader(real)
    copies = ([f"{row[0]}{copy or ''}", *row[1:]] for copy in itertools.count() for row in rows)
    with user.write("prices/aws/vms.csv", "").open("w", newline="") as file:
        csv.writer(file).writerows([header, *itertools.islice(copies, count)])
    user.environment["ANYSKY_CATALOG_DIR"] = str(user.folder / "prices")
    return (PROGRAM, "plan", "--all-clouds", "--infra", "aws", "--cpus", "2+", "-o", "json"), '"placement"', 1


@_case
def chain(user, count):
    return _plan(user, dags.chain(count))


@_case
def dag(user, count):
    return _plan(user, dags.dag(count))


def _plan(user, tasks):
    user.environment["ANYSKY_CATALOG_DIR"] = str(dags.three_clouds(user.folder))
    user("plan", "--all-clouds")
    file = user.write("job.yaml", "\n---\n".join(map(json.dumps, tasks)))
    return (PROGRAM, "plan", "--all-clouds", file, "-o", "json"), '"offers"', len(tasks)
