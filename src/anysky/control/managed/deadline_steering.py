"""Carries out the deadline policy for one task: when to hold machines, and which.

Machines are first asked for as a *scout*, a cluster with no job, so that the present attempt goes on until
there is somewhere better to go. A probe is a scout that is given back as soon as it is granted.
"""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from anysky.api.plans import Offer
from anysky.control import outcomes
from anysky.control.managed.attempts import Attempts, LimitReached
from anysky.errors import BudgetExceededError
from anysky.planner import deadlines
from anysky.planner.spot_memory import Option, note_launch, note_run
from anysky.state import clusters
from anysky.state.managed_rows import Attempt, Course, Scout

if TYPE_CHECKING:
    from anysky.control.managed.task_step import Step, TaskStep

# The policy may ask to be heard again at once, but a provider that refuses at once must not be hammered.
_SHORTEST_PAUSE_SECONDS = 5.0


def option_for(offer: Offer) -> Option:
    place = f"{offer.infra} {offer.instance_type or offer.accelerator_label}"
    region = f"{offer.cloud}/{offer.region}"
    return Option(place, region, offer.use_spot, offer.full_hourly_cost, offer.egress_cost)


class Steering:
    def __init__(self, step: "Step", task: "TaskStep", course: Course) -> None:
        self._step = step
        self._tx = step.tx
        self._task = task
        self.course = course

    def advance(self) -> None:
        """Raises LimitReached."""
        self._learn_from_attempts()
        if self.course.scout is not None:
            self._follow(self.course.scout)
        due = max(self.course.ask_at, self._task.task.not_before)
        if self.course.scout is None and self._tx.now >= due and self._task.may_rent:
            self._decide()
            due = self.course.ask_at
        if self.course.scout is None and due > self._tx.now:
            self._step.effects.due.append(due)

    def _learn_from_attempts(self) -> None:
        for attempt in self._task.attempts[self.course.attempts_noted :]:
            if attempt.outcome is None:
                return
            memory = self.course.memory
            if attempt.offer is not None:
                was_taken = attempt.outcome in ("preempted", "lost")
                until = attempt.ended_at or self._tx.now
                memory = dict(
                    note_run(memory, option_for(attempt.offer), attempt.created_at, until, was_taken)
                )
            self._note(memory=memory, attempts_noted=attempt.number, ask_at=0)

    def _follow(self, scout: Scout) -> None:
        tx = self._tx
        cluster, group = clusters.get(tx, scout.cluster_id), clusters.group_in_use(tx, scout.cluster_id)
        self._step.effects.follow.add(cluster.id)
        granted = group.offer if group and group.creation == "accepted" and cluster.wanted == "up" else None
        if cluster.wanted == "up" and not (granted and (scout.is_probe or cluster.up_generation)):
            # Machines that are slow to come must not keep a task from on-demand, once that is its only hope.
            if tx.now < scout.give_up_at:
                self._step.effects.due.append(scout.give_up_at)
                return
            granted = None
        memory = self.course.memory
        for offer in scout.offers:
            memory = dict(note_launch(memory, option_for(offer), tx.now, offer == granted))
            if offer == granted:
                break
        self._note(memory=memory, scout=None)
        if granted and not scout.is_probe:
            self._task.leave(f"it moves to {granted.infra}, as {scout.reason}")
            self._task.adopt(self._attempts().begin_on(cluster.id, owns_cluster=True))
            self._note(ask_at=0)
        elif cluster.wanted == "up":
            outcomes.take_down(tx, cluster, "it was only a probe" if granted else "it was too slow to come")
            self._step.effects.wake.add(cluster.id)

    def _decide(self) -> None:
        attempts, now = self._attempts(), self._tx.now
        offers = {option_for(offer).key: offer for offer in reversed(attempts.offers)}
        job = self._situation()
        here = job.running.option.key if job.running else None
        options = [
            option_for(offer)._replace(move_cost=0) if key == here else option_for(offer)
            for key, offer in offers.items()
        ]
        decision = deadlines.decide(job, options, self.course.memory, now)
        self._note(ask_at=max(decision.ask_again_at, now + _SHORTEST_PAUSE_SECONDS))
        if decision.action == "wait":
            self._task.leave(decision.reason)
            self._task.explain(f"waiting: {decision.reason}")
        if wanted := decision.tries or decision.probes:
            self._send_scout(attempts, [offers[each.key] for each in wanted], decision, job)

    def _send_scout(
        self, attempts: Attempts, offers: list[Offer], decision: deadlines.Decision, job: deadlines.Job
    ) -> None:
        try:
            cluster = attempts.found(offers, self._step.caps, retry_until_up=False)
        except BudgetExceededError as error:
            self._task.explain(error.message)
            return
        except LimitReached:
            if job.running is None:
                raise
            return  # the present attempt's own cluster has the limit, and ends at it
        patience = job.cold_start + job.margin if offers[0].use_spot else 4 * (job.cold_start + job.margin)
        assert cluster.search is not None
        scout = Scout(
            cluster.id, cluster.search.offers, not decision.tries, decision.reason, self._tx.now + patience
        )
        self._note(scout=scout)
        self._step.effects.wake.add(cluster.id)
        self._step.effects.follow.add(cluster.id)
        if job.running is None:
            self._task.explain(f"looking for machines: {decision.reason}")

    def _situation(self) -> deadlines.Job:
        course, attempts, current = self.course, self._task.attempts, self._task.current
        starts = [each.started_at - each.created_at for each in attempts if each.started_at]
        cold_start = max([course.cold_start, *starts[-3:]])
        running = None
        if current is not None and current.offer is not None:
            running = deadlines.Running(option_for(current.offer)._replace(move_cost=0), current.created_at)
        done = sum(self._work_of(each) for each in attempts)
        return deadlines.Job(course.deadline, course.work, done, cold_start, running, course.margin)

    def _work_of(self, attempt: Attempt) -> float:
        if attempt.started_at is None:
            return 0
        productive_from = max(attempt.created_at + self.course.cold_start, attempt.started_at)
        return max(0.0, (attempt.ended_at or self._tx.now) - productive_from)

    def _attempts(self) -> Attempts:
        return Attempts(self._tx, self._step.world, self._step.job, self._task.task)

    def _note(self, **changes: object) -> None:
        self.course = replace(self.course, **changes)
