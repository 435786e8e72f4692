"""The promises. Each is judged by what clouds and nodes really did, not by what the server believes."""

from anysky.api.statuses import ClusterStatus, JobStatus
from anysky.state import clusters, jobs
from anysky.state.files.blobs import job_log_key
from tests.simulation.driver import price_of
from tests.simulation.job_invariants import KeptMachines, Tasks
from tests.simulation.loop import Violation
from tests.simulation.machine import BILLED
from tests.simulation.service_invariants import Services
from tests.simulation.watcher import Watcher

_IN_USE = "('intended', 'booting', 'running', 'stopping', 'stopped', 'starting')"
# The clusters for which each call must not be sent.
_OUT_OF_DATE = {"stop": "wanted = 'up'", "start": "status = 'STOPPED'", "start_head": "status = 'STOPPED'"}


class Records(Watcher):
    """Every machine has a record, and a cluster is in one place at a time."""

    def __init__(self, sim):
        super().__init__(sim)
        self.strangers = set()  # groups that a scenario has made, or left, without a record
        self.stage.listen("commit", self._check)
        self.stage.listen("replacement created", lambda _machine: self._check())
        self.stage.listen("machines created", self._check_new)

    def _check(self):
        recorded = {name for (name,) in self.select("SELECT name FROM node_groups WHERE state != 'gone'")}
        for machine in self.sim.machines:
            if machine.exists and machine.group not in recorded and machine.group not in self.strangers:
                self.require(False, "every machine has a record", f"{machine.id} of {machine.group} has none")
        twice = f"SELECT cluster_id FROM node_groups WHERE state IN {_IN_USE} GROUP BY 1 HAVING count(*) > 1"
        self.require(not self.select(twice), "a cluster is in one place", "one has two groups in use")

    def _check_new(self, made):
        self._check()
        cloud, spec = made[0].cloud, made[0].spec
        self.require(cloud.group(spec.name) == made, "a group is created once", spec.name)
        for name, _, wish in self.wishes_for(self.cluster_of(spec.name))[:1]:
            if name == "launch" and wish.ceiling is not None:
                detail = f"{spec.name} costs {price_of(cloud, spec)}, over {wish.ceiling}"
                self.require(price_of(cloud, spec) <= wish.ceiling, "no offer above the ceiling", detail)


class Consent(Watcher):
    """Nothing is deleted that the user did not give up, and nothing is stopped or started unasked."""

    def __init__(self, sim):
        super().__init__(sim)
        self._used = set()  # groups that have had a job, or that a user was told are up
        self.stage.listen("job arrived", lambda job: self._used.add(job.machine.group))
        self._idle = set()  # groups whose autodown has come
        self.stage.listen("node released itself", self._note_release)
        self.stage.listen("commit", self._note_clusters_up)
        self.stage.listen("deleting machine", self._check)
        self.stage.listen("call sent", self._check_switch)

    def _check_switch(self, call):
        if out_of_date := _OUT_OF_DATE.get(call.method):
            query = f"SELECT name FROM clusters WHERE id = ? AND {out_of_date}"
            found = self.select(query, self.cluster_of(call.spec.name))
            self.require(not found, "nothing is switched unasked", f"{call.method} is sent for {found}")

    def _note_clusters_up(self):
        query = f"""SELECT g.name FROM node_groups g JOIN clusters c ON c.id = g.cluster_id
                    WHERE c.status = 'UP' AND g.state IN {_IN_USE}"""
        self._used.update(name for (name,) in self.select(query))

    def _note_release(self, machine, down):
        if down and self._may_autodown(self.wishes_for(self.cluster_of(machine.group))):
            self._idle.add(machine.group)

    def _check(self, machine, means):
        if self.keeper_of(machine):
            return  # `KeptMachines` and `Services` judge those
        wishes = self.wishes_for(self.cluster_of(machine.group))
        has_lost_its_timer = any(node.state == "stopping" for _, node in machine.siblings[0].history)
        has_had_autodown = any(timer.down for _, timer in self._timers(wishes))
        is_given_up = (
            machine.group not in self._used
            or machine.group in self._idle
            or any(name == "down" for name, _, _ in wishes)
            or (has_had_autodown and has_lost_its_timer)
            or any(timer.down_after for _, timer in self._timers(wishes))
            or self._may_go_for_money(machine, wishes, has_had_autodown)
        )
        self.require(is_given_up, "nothing is deleted unasked", f"{machine.id} is, by a {means}")

    def _may_go_for_money(self, machine, wishes, has_had_autodown):
        cannot_stop = machine.spec.offer.use_spot or not machine.cloud.flavour.stops
        has_max_cost = any(name == "launch" and wish.task.max_cost for name, _, wish in wishes)
        budget = self.sim.config.get("budget", {})
        if has_had_autodown:
            return has_max_cost or budget.get("on_limit") == "stop"
        return cannot_stop and (has_max_cost or budget.get("delete_unstoppable"))

    def _may_autodown(self, wishes):
        """The last timer that the user was told is set, or any asked for since."""
        timers = self._timers(wishes)
        confirmed = [index for index, (status, _) in enumerate(timers) if status == "SUCCEEDED"]
        return any(timer.down for _, timer in timers[max(confirmed, default=0) :])

    def _timers(self, wishes):
        return [(status, wish.autostop) for _, status, wish in wishes if getattr(wish, "autostop", None)]


class Jobs(Watcher):
    """No job runs twice, none is written off while it runs, and its record tells the truth."""

    def __init__(self, sim):
        super().__init__(sim)
        self._arrived = {}
        self._started = {}
        self.stage.listen("job arrived", lambda job: self._arrived.setdefault(self._key(job), job))
        self.stage.listen("job started", self._check_start)
        self.stage.listen("commit", self._check_running)

    def _key(self, job):
        return self.cluster_of(job.machine.group), job.id

    def _check_start(self, job):
        first = self._started.setdefault(self._key(job), job)
        self.require(first is job, "no job runs twice", f"job {job.id}: {first.machine.id}, {job.machine.id}")
        self._check_running()

    def _check_running(self):
        query = "SELECT status, may_linger FROM jobs WHERE cluster_id = ? AND id = ? AND NOT is_open"
        for key, job in self._started.items():
            if job.ranks and (closed := self.select(query, *key)):
                if closed[0][1] and job.machine not in job.ranks:
                    continue  # the record says that a worker may still be running it
                is_forced = self._is_forced(key[0], job.machine)
                detail = f"job {job.id} runs on {job.machine.id}, and is recorded as {closed[0][0]}"
                self.require(is_forced, "unreachable is not dead", detail)

    def _is_forced(self, cluster_id, machine):
        if self.keeper_of(machine) is None:
            return any(getattr(wish, "purge", False) for _, _, wish in self.wishes_for(cluster_id))
        has_timeout = self.sim.config.get("jobs.unreachable_timeout") is not None
        return has_timeout or any(getattr(call, "purge", False) for _, call in self.sim.calls_made)

    def unrest(self):
        query = """SELECT cluster_id, id, status FROM jobs WHERE is_open
                   AND cluster_id NOT IN (SELECT cluster_id FROM replicas WHERE state != 'gone')"""
        for cluster_id, job_id, status in self.select(query):
            yield Violation("every job ends", f"job {job_id} of {cluster_id} is {status}")

    def audit(self):
        for key in self.select("SELECT cluster_id, id FROM jobs"):
            stored = self.sim.database.read(lambda tx, key=key: jobs.get(tx, *key))
            self._compare(stored, self._started.get(key), self.sim.blobs.content.get(job_log_key(*key), b""))

    def _compare(self, stored, real, log):
        reason, real_log = stored.reason or "", real.log if real else b""
        is_unknown = "outcome unknown" in reason
        is_cut_short = is_unknown or "could not be copied" in reason
        self.stage.count(f"seen: a job {'of unknown outcome' if is_unknown else stored.status}")
        if real is None:
            is_true = stored.status not in (JobStatus.SUCCEEDED, JobStatus.FAILED)
        else:
            is_true = is_unknown or (stored.status, stored.exit_code) == (real.status, real.exit_code)
        detail = f"job {stored.id} is stored as {stored.status} ({reason}), and was {real and real.status}"
        self.require(is_true, "verdicts are true", detail)
        is_whole = real_log.startswith(log) if is_cut_short else log == real_log
        self.require(is_whole, "logs are true", f"job {stored.id} printed {real_log}, and its log is {log}")


class Rest(Watcher):
    """Once faults stop, every request ends, statuses are true, and nothing unwanted is running."""

    def __init__(self, sim):
        super().__init__(sim)
        self._started_from_outside = set()
        self.stage.listen("started from outside", self._started_from_outside.add)
        self.stage.listen("starting machines", self._note_straggler)

    def _note_straggler(self, call):
        """A start that lands after the cluster has come up without it looks like anyone else's."""
        query = "SELECT 1 FROM clusters WHERE id = ? AND up_generation = generation"
        if call.trouble == "late call" and self.select(query, self.cluster_of(call.spec.name)):
            self._started_from_outside.add(call.spec.name)

    def unrest(self):
        sim = self.sim
        if any(cloud.changes_to_land for cloud in sim.clouds.values()):
            yield Violation("everything settles", "calls to a cloud never stop")
        for request_id, name in self.select("SELECT id, name FROM requests WHERE status = 'RUNNING'"):
            yield Violation("every request ends", f"{request_id}, a {name}, has not")
        states = dict(self.select("SELECT name, state FROM node_groups"))
        for name, state in states.items():
            if state not in ("running", "stopped", "gone", "tombstone"):
                yield Violation("everything settles", f"{name} is {state}")
        for machine in sim.existing:
            if states.get(machine.group) in ("gone", "tombstone"):
                yield Violation("nothing unwanted runs", f"{machine.id} of {machine.group} is left over")
        for cluster in sim.database.read(clusters.living):
            query = f"SELECT name, provider FROM node_groups WHERE cluster_id = ? AND state IN {_IN_USE}"
            found = self.select(query, cluster.id)
            machines = sim.clouds[found[0][1]].group(found[0][0]) if found else []
            yield from self._untrue_status(cluster, [machine.state for machine in machines])
            yield from self._unwanted(cluster, machines)

    def _untrue_status(self, cluster, states):
        if set(states) <= {"gone"}:
            true_status = None
        elif set(states) <= {"stopped", "gone"}:
            true_status = ClusterStatus.STOPPED
        else:
            true_status = ClusterStatus.UP if set(states) == {"running"} else ClusterStatus.INIT
        if cluster.status != true_status or {"pending", "stopping"} & set(states):
            detail = f"{cluster.name} is {cluster.status} ({cluster.reason}), and its machines are {states}"
            yield Violation("statuses are true", detail)

    def _unwanted(self, cluster, machines):
        wishes = self.wishes_for(cluster.id)
        last = next((name for name, _, _ in reversed(wishes) if name in ("launch", "start", "stop")), None)
        is_billing = any(machine.state in BILLED for machine in machines)
        head = machines[0] if machines else None
        if any(name == "down" for name, _, _ in wishes):
            yield Violation("nothing unwanted runs", f"{cluster.name} was taken down")
        elif is_billing and last == "stop" and head.group not in self._started_from_outside:
            yield Violation("nothing unwanted runs", f"{cluster.name} was stopped")
        elif is_billing and cluster.autostop:
            yield Violation("nothing unwanted runs", f"{cluster.name} has an autostop")


WATCHERS = [Records, Consent, Jobs, Tasks, KeptMachines, Services, Rest]
