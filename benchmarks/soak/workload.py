"""What a busy user does, through the SDK, on `local`. Each round leaves as much running as it found."""

import contextlib
import io
import itertools
import os
import re

import anysky as sky
from tests.dashboard.cookies import signed_in
from tests.e2e.service_user import Service
from tests.e2e.test_managed_jobs import destroy_node
from tests.e2e.user import until
from tests.team.company import request

CLUSTER, POOL = "lasting", "warm"
_REQUESTS = 100
_PAGES = ("", "clusters", f"clusters/{CLUSTER}", "jobs", f"pools/{POOL}", "services/web", "costs", "prices")
_SUCCEEDED, _FAILED, _CANCELLED = 0, 100, 103


class Workload:
    def __init__(self, user):
        self._user, self._service = user, Service(user, "--infra", "local")
        self._workdir = user.folder / "work"
        self._workdir.mkdir()
        self._job_kinds = itertools.cycle((self._succeed, self._fail, self._be_cancelled, self._lose_node))
        sky.get(sky.launch(_task("true"), CLUSTER))
        self.agent = self._agent_of_only_node()
        user(
            "jobs", "pool", "apply", "-y", "--pool", POOL, "--infra", "local", user.task(pool={"workers": 1})
        )
        self._service.up(service={"replicas": 1})
        link = user("dashboard", "--print-url").stdout.strip()
        self._dashboard, self._cookies = link.partition("/dashboard/")[0], signed_in(link)

    def round(self, number):
        self._exec(number)
        self._hang_up()
        next(self._job_kinds)()
        _expect(_SUCCEEDED, sky.get(sky.jobs.launch(sky.Task(run="seq 1000"), pool=POOL))[0][0])
        (self._replace_replica if number % 2 else self._launch_and_down)()
        for _ in range(_REQUESTS):
            self._service.ask()
        self._look_around()
        # The lasting one, the pool's worker and the replica.
        until(lambda: len(self._user.node_folders()) == 3, 120, what="the round's nodes to go")

    def _agent_of_only_node(self):
        """It is a fork of its supervisor."""
        both = self._user.node_processes("supervise")
        (agent,) = [each for each in both if each.parent() in both]
        return agent

    def _exec(self, number):
        (self._workdir / "round").write_text(f"round {number}")
        task = sky.Task(run="seq 20000; cat round", workdir=str(self._workdir))
        job_id, _ = sky.get(sky.exec(task, CLUSTER))
        log = io.StringIO()
        assert sky.tail_logs(CLUSTER, job_id, output_stream=log) == 0
        assert f"round {number}" in log.getvalue()

    def _hang_up(self):
        job_id, _ = sky.get(sky.exec(sky.Task(run="echo begun; sleep 600"), CLUSTER))
        for _ in range(5):
            with contextlib.closing(sky.tail_logs(CLUSTER, job_id, preload_content=False)) as log:
                assert any("begun" in text for text in log)
        sky.get(sky.cancel(CLUSTER, job_ids=[job_id]))

    def _launch_and_down(self):
        name = f"brief-{os.urandom(3).hex()}"
        job_id, _ = sky.get(sky.launch(_task("echo hi"), name))
        assert sky.tail_logs(name, job_id, output_stream=io.StringIO()) == 0
        sky.get(sky.down(name))

    def _succeed(self):
        _expect(_SUCCEEDED, _submit("seq 1000"))

    def _fail(self):
        _expect(_FAILED, _submit("exit 3"))

    def _be_cancelled(self):
        job_id = _submit("echo at $ANYSKY_NODE_FOLDER; sleep 600")
        _node_of(job_id)
        sky.get(sky.jobs.cancel(job_ids=[job_id]))
        _expect(_CANCELLED, job_id)

    def _lose_node(self):
        job_id = _submit("[ $ANYSKY_ATTEMPT = 2 ] || { echo at $ANYSKY_NODE_FOLDER; sleep 600; }")
        folder = _node_of(job_id)
        destroy_node(folder)
        _expect(_SUCCEEDED, job_id)

    def _replace_replica(self):
        def ready():
            (service,) = sky.get(sky.serve.status(self._service.name))
            return [each.replica_id for each in service.replicas if each.status == "READY"]

        (old,) = until(ready, 120)
        sky.get(sky.serve.terminate_replica(self._service.name, old))
        until(lambda: ready() not in ([], [old]), 120, what="a new replica")

    def _look_around(self):
        assert CLUSTER in [each.name for each in sky.get(sky.status(refresh=True))]
        assert sky.get(sky.queue(CLUSTER)) and sky.get(sky.jobs.queue_v2(limit=50))
        assert sky.get(sky.events(limit=50)) and sky.get(sky.cost_report())
        gpus = sky.Task().set_resources(sky.Resources(accelerators="H100:8"))
        assert sky.get(sky.optimize(gpus, all_clouds=True)).tasks[0].offers
        for page in _PAGES:
            status, *_ = request(self._dashboard, "GET", f"/dashboard/{page}", headers=self._cookies)
            assert status == 200, f"/dashboard/{page} answered {status}"


def _task(script):
    return sky.Task(run=script).set_resources(sky.Resources(infra="local"))


def _submit(script):
    return sky.get(sky.jobs.launch(_task(script)))[0][0]


def _expect(exit_code, job_id):
    ended = sky.get(sky.jobs.wait(job_id=job_id, timeout=180))
    assert ended == exit_code, f"managed job {job_id} ended with {ended}, not {exit_code}"


def _node_of(job_id):
    """The folder that the job prints."""

    def said():
        with contextlib.redirect_stderr(log := io.StringIO()):
            sky.jobs.tail_logs(job_id=job_id, follow=False, output_stream=log)
        return re.search(r"at (/\S+)\s", log.getvalue())

    return until(said, 120, what=f"managed job {job_id} to start")[1]
