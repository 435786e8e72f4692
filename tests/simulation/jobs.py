"""A model of the head's queue and of its jobs' ranks. A script sleeps, and then exits or serves."""

import re
from dataclasses import dataclass, field

from anysky.agent.protocol.link import Refusal

_SCRIPT = re.compile(r"(resume; )?sleep ([\d.]+); exit (\d+)")
_SERVER = re.compile(r"sleep ([\d.]+); serve")
_SLOTS = 2
_LAST_SECONDS_OF_NOTICE = 5
_KILL_SECONDS = 0.5
_STOP_PATIENCE_SECONDS = 5
_REPORTED = (
    *("id", "status", "reason", "exit_code", "started_at", "ended_at"),
    *("interruption", "may_linger", "port"),
)
NEVER_READY = "sleep 100000000; exit 0"
PEER_ERROR = 99  # what a script exits with when another of its ranks has vanished


def script(seconds, exit_code=0, resumes=False):
    """One that `resumes` counts the time for which earlier attempts of its task have run."""
    return f"{'resume; ' * resumes}sleep {seconds:.3f}; exit {exit_code}"


def server_script(start_seconds):
    return f"sleep {start_seconds:.3f}; serve"


def is_server(text):
    return _SERVER.fullmatch(text or "") is not None


@dataclass(eq=False)
class Job:
    """What really happened, which the server's record is compared with."""

    machine: object
    order: dict
    status: str = "PENDING"
    reason: str | None = None
    exit_code: int | None = None
    started_at: float | None = None
    ended_at: float | None = None
    interruption: str | None = None
    may_linger: bool = False
    log: bytes = b""
    ranks: list = field(default_factory=list)  # the machines on which its processes live
    exits: dict = field(default_factory=dict)  # by machine, for the ranks that ended by themselves
    awaited: dict = field(default_factory=dict)  # the machines that owe a verdict, and since when silent
    doom: tuple | None = None  # its status, reason and exit code, while its ranks are being stopped
    stop_at: float = 0
    timers: list = field(default_factory=list)
    has_served: bool = False  # its script has come to listen
    was_routed: bool = False  # the gateway would have sent it a request

    @property
    def id(self):
        return self.order["id"]

    @property
    def port(self):
        return self.order.get("port")

    @property
    def is_serving(self):
        return self.has_served and self.machine in self.ranks and not self.machine.is_sick

    def report(self):
        return {name: getattr(self, name) for name in _REPORTED}


class Queue:
    def __init__(self, stage, machine, changed):
        self._stage, self._machine, self._changed = stage, machine, changed
        self._waiting_since = {}  # by id, of jobs that lack a node
        self.jobs = {}
        self.hosted = []  # the jobs that have a living rank on this machine
        self.highest = 0
        self.is_paused = True

    @property
    def is_busy(self):
        return any(job.ended_at is None for job in self.jobs.values())

    def submit(self, order):
        if order["id"] > self.highest:
            self.highest = order["id"]
            self.jobs[order["id"]] = job = Job(self._machine, order)
            self._stage.tell("job arrived", job)
        else:
            self._stage.count("seen: a repeated submit")
        return order["id"] in self.jobs

    def cancel(self, job_id, reason, grace=0):
        self.highest = max(self.highest, job_id)
        job = self.jobs.get(job_id)
        if job is not None and job.ended_at is None and job.doom is None:
            self._stage.tell("cancelling job", job)
            self._condemn(job, "CANCELLED", reason, grace=grace)
        return job is not None

    def cancel_all(self, reason):
        for job_id in list(self.jobs):
            self.cancel(job_id, reason)

    def acknowledge(self, job_id):
        if job_id in self.jobs and self.jobs[job_id].ended_at is not None:
            del self.jobs[job_id]

    def get(self, job_id):
        if job_id not in self.jobs:
            raise Refusal("unknown_job", f"the head has no job {job_id}")
        return self.jobs[job_id]

    def schedule(self):
        for job in list(self.jobs.values()):
            if job.ended_at is None and job.started_at is not None:
                self._supervise(job)
            elif job.ended_at is None and not self.is_paused:
                self._place(job)

    def lose_power(self):
        self.is_paused = True
        self.end_ranks()

    def end_ranks(self):
        for job in list(self.hosted):
            self._end_rank(job, self._machine)
            if job.ranks and self._stage.random.random() < 0.3:
                job.timers.append(self._stage.later(self._stage.about(1, 30), self.exit, job, PEER_ERROR))

    def _is_written_off(self, machine):
        agent = self._machine.agent
        return f"worker{machine.rank}" in agent.settings["lost_nodes"] or machine not in agent.members

    def _place(self, job):
        count, timeout = job.order["num_nodes"], job.order["lost_node_timeout"]
        possible = [each for each in self._machine.agent.members if not self._is_written_off(each)]
        present = [each for each in possible if self._machine.agent.hears(each) and not each.agent.notice]
        if self._machine.agent.notice:
            self._condemn(job, "FAILED_DRIVER", "head is preempted", "preempted")
        elif len(present) >= count:
            if sum(bool(each.awaited) for each in self.jobs.values()) < _SLOTS:
                self._start(job, present[:count])
        elif len(possible) < count or self._has_waited(self._waiting_since, job.id, timeout):
            self._condemn(job, "FAILED_DRIVER", "a node is gone", "lost")

    def _has_waited(self, since, key, seconds):
        now = self._stage.now()
        if since.get(key) is None:
            since[key] = now
            for pause in {seconds, _STOP_PATIENCE_SECONDS}:
                self._stage.later(pause + 0.01, self._changed)
        return now - since[key] >= seconds

    def _supervise(self, job):
        now = self._stage.now()
        for machine in list(job.awaited):
            if self._machine.agent.hears(machine) and not self._is_written_off(machine):
                self._hear_from(job, machine)
            elif self._is_written_off(machine):
                self._condemn(job, "FAILED_DRIVER", "a node is gone", "lost")
                del job.awaited[machine]
            elif self._has_waited(job.awaited, machine, job.order["lost_node_timeout"]):
                self._condemn(job, "FAILED_DRIVER", "a node was given up", "lost")
        is_given_up = all(since and now - since >= _STOP_PATIENCE_SECONDS for since in job.awaited.values())
        if not job.awaited or (job.doom and is_given_up):
            job.may_linger = bool(job.awaited)
            self._end(job, *(job.doom or ("SUCCEEDED", None, 0)))

    def _hear_from(self, job, machine):
        job.awaited[machine] = None
        if machine.agent.notice and job.ranks and not self._runs_on(job, machine.agent.notice):
            grace = (machine.agent.notice - self._stage.now()) * self._stage.random.random()
            self._condemn(job, "FAILED_DRIVER", f"{machine.id} is preempted", "preempted", grace=grace)
        if machine in job.ranks:
            if not job.doom or self._stage.now() < job.stop_at:
                return
            self._end_rank(job, machine)
        elif machine not in job.exits:
            self._condemn(job, "FAILED_DRIVER", "its node was restarted", "lost")
        elif code := job.exits[machine]:
            status = "FAILED" if job.order["run"] else "FAILED_SETUP"
            self._condemn(job, status, f"it exited with code {code}", exit_code=code)
        del job.awaited[machine]

    def _runs_on(self, job, notice):
        """A replica gets its SIGTERM only near the end of a notice."""
        left = notice - _LAST_SECONDS_OF_NOTICE - self._stage.now()
        if job.port is None or left <= 0 or any(job.exits.values()):
            return False
        self._stage.later(left + 0.01, self._changed)
        return True

    def _condemn(self, job, status, reason, interruption=None, exit_code=None, grace=0):
        """The first cause wins."""
        if job.doom is None:
            job.doom, job.interruption = (status, reason, exit_code), interruption
            job.reason = reason if interruption else None
            job.stop_at = self._stage.now() + max(grace, _KILL_SECONDS)
            self._stage.later(max(grace, _KILL_SECONDS) + 0.01, self._changed)
            if job.started_at is None:
                self._end(job, *job.doom)

    def _start(self, job, machines):
        stage = self._stage
        found = _SCRIPT.fullmatch(job.order["run"] or job.order["setup"] or "") or _SCRIPT.match(script(0))
        seconds = max(0, float(found[2]) - stage.progress[_task_of(job)] * bool(found[1]))
        job.status, job.started_at = "RUNNING", stage.now()
        job.log += f"job {job.id} starts on {self._machine.id}\n".encode()
        job.ranks, job.awaited = list(machines), dict.fromkeys(machines)
        for machine in machines:
            machine.agent.queue.hosted.append(job)
        if server := _SERVER.fullmatch(job.order["run"] or ""):
            job.timers = [stage.later(float(server[1]), self._listen, job)]
        else:
            job.timers = [
                stage.later(seconds / 2, self._print, job, b"half way\n"),
                stage.later(seconds, self.exit, job, int(found[3])),
            ]
        stage.note(self._machine.id, f"job {job.id} starts")
        stage.tell("job started", job)

    def _listen(self, job):
        job.has_served = self._machine in job.ranks
        self._stage.tell("node changed", self._machine)

    def _print(self, job, text):
        if self._machine in job.ranks:
            job.log += text
            self._changed()

    def exit(self, job, code):
        self._print(job, b"done\n")
        for machine in list(job.ranks):
            job.exits[machine] = code
            self._end_rank(job, machine)
        self._changed()

    def _end_rank(self, job, machine):
        job.ranks.remove(machine)
        machine.agent.queue.hosted.remove(job)
        self._stage.tell("node changed", machine)
        if machine is job.machine:
            self._stage.progress[_task_of(job)] += self._stage.now() - job.started_at
        elif job.ended_at is not None or not job.machine.agent.is_running:
            self._stage.count("seen: a rank outlived its job or its head")
        for timer in () if job.ranks else job.timers:
            timer.cancel()

    def _end(self, job, status, reason, exit_code):
        job.status, job.reason, job.exit_code, job.ended_at = status, reason, exit_code, self._stage.now()
        job.awaited = {}
        self._stage.note(self._machine.id, f"job {job.id} ends: {status}")
        self._stage.tell("job ended", job)
        self._changed()


def _task_of(job):
    return job.order["envs"]["ANYSKY_TASK_ID"]
