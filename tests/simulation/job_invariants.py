"""The promises about managed jobs and pools, judged by what their scripts and machines really did."""

from collections import defaultdict

from anysky.api.managed import JobsCancelCall, JobWish
from anysky.api.pools import PoolApplyCall
from tests.simulation.loop import Violation
from tests.simulation.watcher import Watcher

# A head that goes while a server is linked to it is not unwatched, if that server finds out this soon.
_PROMPT_SECONDS = 60
_FAILED_BOOTS = 4  # before which no task is given up


def task_of(run):
    """The ids of its managed job and task, if it has any."""
    envs = run.order["envs"]
    if "ANYSKY_MANAGED_JOB_ID" not in envs:
        return None
    return int(envs["ANYSKY_MANAGED_JOB_ID"]), int(envs["ANYSKY_TASK_ID"].rpartition("-")[2])


def is_struck(machine):
    return any(each.struck_at is not None for each in machine.siblings)


class JobWatcher(Watcher):
    """Knows what users have asked about a task, which is named by its job's id and its own."""

    def wish_of(self, key):
        wish = self.sim.wishes.get(
            self.select("SELECT request_id FROM managed_jobs WHERE id = ?", key[0])[0][0]
        )
        assert isinstance(wish, JobWish), "jobs must be launched through `sim.user`"
        return wish

    def spec_of(self, key):
        return self.wish_of(key).tasks[key[1]].task

    def is_given_up(self, key):
        """By a cancel, a purge of its pool, or the rules of its group."""
        wish, spec = self.wish_of(key), self.spec_of(key)
        if wish.header.primary_tasks and spec.name not in wish.header.primary_tasks:
            return True
        for name, call in self.sim.calls_made:
            if isinstance(call, JobsCancelCall):
                is_meant = call.all or key[0] in call.job_ids or (call.pool and call.pool == wish.pool)
                if is_meant and call.task in (None, key[1]):
                    return True
            elif name == wish.pool and getattr(call, "purge", False):
                return True
        return False


class Tasks(JobWatcher):
    """No task is lost, runs twice at once, runs again without cause, or runs before those that it needs."""

    def __init__(self, sim):
        super().__init__(sim)
        self._runs = defaultdict(list)
        self.stage.listen("job started", self._check_start)

    def _check_start(self, run):
        if (key := task_of(run)) is None:
            return
        runs, wish = self._runs[key], self.wish_of(key)
        living = [machine.id for each in runs for machine in each.ranks]
        is_forced = self.sim.config.get("jobs.unreachable_timeout") is not None
        self.require(not living or is_forced, "no task runs twice at once", f"{key} still runs on {living}")
        for needed in wish.tasks[key[1]].depends_on:
            has_succeeded = any(each.status == "SUCCEEDED" for each in self._runs[key[0], needed])
            self.require(has_succeeded, "a task waits for those that it needs", f"{key} before {needed}")
        if runs:
            self.stage.count("seen: a task ran again")
            self._check_rerun(key, runs)
        runs.append(run)

    def _check_rerun(self, key, runs):
        recovery = self.spec_of(key).resources[0].job_recovery
        restarts, codes = (
            (recovery.max_restarts_on_errors, recovery.recover_on_exit_codes) if recovery else (0, ())
        )
        for run in (each for each in runs if each.status == "SUCCEEDED"):
            is_hidden = run.machine.struck_at is not None or (restarts and run.machine.left_by_itself)
            detail = f"{key} has succeeded on {run.machine.id}"
            self.require(is_hidden and not self._was_heard(run), "a success is not run again", detail)
        errors = [
            r for r in runs if r.status == "FAILED" and r.exit_code not in codes and not is_struck(r.machine)
        ]
        self.require(
            len(errors) <= restarts, "an error is not retried unasked", f"{key} has had {len(errors)}"
        )

    def _was_heard(self, run):
        query = "SELECT 1 FROM jobs WHERE cluster_id = ? AND id = ? AND status = ?"
        return self.select(query, self.cluster_of(run.machine.group), run.id, run.status)

    def unrest(self):
        for (job_id,) in self.select("SELECT id FROM managed_jobs WHERE ended_at IS NULL"):
            tasks = self.select("SELECT status, stage FROM managed_tasks WHERE job_id = ?", job_id)
            yield Violation("no task is lost", f"job {job_id} has not ended: {tasks}")

    def audit(self):
        query = "SELECT job_id, id, status, exit_code, coalesce(reason, ''), ended_at FROM managed_tasks"
        rows = {(row[0], row[1]): row[2:] for row in self.select(query)}
        for key, (status, exit_code, reason, ended_at) in rows.items():
            runs, is_unknown = self._runs[key], status == "FAILED" and "outcome unknown" in reason
            self.stage.count(f"seen: a task {'of unknown outcome' if is_unknown else status}")
            if is_unknown:
                is_true = self._may_be_unknown(key, ended_at)
            elif status == "CANCELLED":
                needed = self.wish_of(key).tasks[key[1]].depends_on
                is_true = self.is_given_up(key) or any(
                    rows[key[0], each][0] != "SUCCEEDED" for each in needed
                )
            elif status == "FAILED_PRECHECKS":
                is_true = not runs and self._groups_rented_for(key) >= _FAILED_BOOTS
            elif "max_cost" in reason:
                is_true = self.spec_of(key).max_cost is not None
            else:
                is_true = bool(runs) and (runs[-1].status, runs[-1].exit_code) == (status, exit_code)
            detail = f"{key} is {status} ({reason}), and its runs were {[run.status for run in runs]}"
            self.require(is_true, "no task is lost", detail)

    def _groups_of(self, key):
        """The machines of each, the latest first."""
        query = """SELECT g.provider, g.name FROM attempts a JOIN node_groups g ON g.cluster_id = a.cluster_id
                   WHERE a.job_id = ? AND a.task_id = ? ORDER BY a.number DESC, g.created_at DESC"""
        return [self.sim.clouds[cloud].group(group) for cloud, group in self.select(query, *key)]

    def _groups_rented_for(self, key):
        return sum(bool(machines) for machines in self._groups_of(key))

    def _may_be_unknown(self, key, ended_at):
        """Only if its head went without our doing, and unwatched."""
        heads = [each for each in self._groups_of(key)[0] if each.rank == 0]
        return self.is_given_up(key) or any(
            (head.left_by_itself or head.struck_at is not None)
            and (head.left_watched_at is None or ended_at - head.left_watched_at > _PROMPT_SECONDS)
            for head in heads
        )


class KeptMachines(JobWatcher):
    """The machines of jobs and pools are not taken from running work, and are not kept once it is over."""

    def __init__(self, sim):
        super().__init__(sim)
        self._setups = {}  # by group, of pools' workers
        self.stage.listen("job arrived", self._note_setup)
        self.stage.listen("cancelling job", self._check_kill)
        self.stage.listen("deleting machine", self._check_delete)

    def _note_setup(self, run):
        if run.order["run"] is None:
            self._setups[run.machine.group] = run

    def _check_kill(self, run):
        if (key := task_of(run)) is not None and run.ranks and run.doom is None:
            spec, machine = self.spec_of(key), run.machine
            is_asked = self.is_given_up(key) or spec.deadline or spec.max_cost or self._has_blanket_consent()
            detail = f"{key} is ended on {machine.id}"
            self.require(is_asked or is_struck(machine), "no running task is ended unasked", detail)

    def _has_blanket_consent(self):
        config = self.sim.config
        return config.get("jobs.unreachable_timeout") is not None or config.get("budget.on_limit") == "stop"

    def _check_delete(self, machine, means):
        for run in machine.agent.queue.hosted:
            self._check_kill(run)
        setup, pool = self._setups.get(machine.group), self._pool_of(machine)
        if pool and setup and setup.status == "SUCCEEDED" and not self._has_blanket_consent():
            calls = self._calls_about(pool)
            spec = calls[0].worker.task.pool
            is_asked = len(calls) > 1 or (spec and spec.max_workers)
            is_unfit = is_struck(machine) or any(each.was_cut_off for each in machine.siblings)
            self.require(is_asked or is_unfit, "nothing is deleted unasked", f"{machine.id} is, by a {means}")

    def _pool_of(self, machine):
        query = "SELECT p.name FROM pools p JOIN clusters c ON c.keeper = p.id WHERE c.id = ?"
        return next((name for (name,) in self.select(query, self.cluster_of(machine.group))), None)

    def _calls_about(self, pool):
        return [call for name, call in self.sim.calls_made if name == pool]

    def unrest(self):
        """All jobs have ended by then, so only services and pools that are up may have machines."""
        workers = defaultdict(list)
        for machine in self.sim.existing:
            if pool := self._pool_of(machine):
                workers[pool].append(machine)
            elif (keeper := self.keeper_of(machine)) and not keeper.startswith("service-"):
                yield Violation("no machine is kept for nothing", f"{machine.id} of {keeper} is")
        for (pool,) in self.select("SELECT DISTINCT name FROM pools"):
            yield from self._wrong_workers(pool, workers[pool])

    def _wrong_workers(self, pool, machines):
        last = self.sim.pools_wanted.get(pool)
        if not isinstance(last, PoolApplyCall):
            if machines:
                yield Violation("no machine is kept for nothing", f"{machines[0].id} outlives pool {pool}")
            return
        task = last.worker.task
        wanted = task.pool.min_workers * task.num_nodes
        setups = [getattr(self._setups.get(each.group), "order", {}).get("setup") for each in machines]
        if len(machines) > wanted:
            yield Violation(
                "no machine is kept for nothing", f"pool {pool} has {len(machines)}, not {wanted}"
            )
        elif setups != [task.setup] * wanted or any(each.state != "running" for each in machines):
            yield Violation(
                "a pool has the workers asked for", f"{pool} has {setups}, not {wanted} of {task.setup}"
            )
