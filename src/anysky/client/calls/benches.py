"""Launching a benchmark, and asking about it."""

from collections.abc import Sequence

from msgspec.structs import replace

from anysky import callback
from anysky.api.benches import BenchInfo, BenchWish
from anysky.api.calls import Call
from anysky.client.calls import cluster_changes, planning
from anysky.client.transport.connection import caller, caller_without_config, get, new_request_id, path, post
from anysky.errors import InvalidInputError, ResourcesUnavailableError
from anysky.spec.task import TaskSpec

_FOLDER = "~/.anysky-bench"
# On the script's first line, so that its lines keep their numbers.
_PRELUDE = f"export PYTHONPATH={_FOLDER}${{PYTHONPATH:+:$PYTHONPATH}}; "


class Bench:
    """Making one checks the task's files, and plans each of its resources as a candidate."""

    def __init__(self, task: TaskSpec, config_flags: Sequence[str] = ()) -> None:
        if not task.run or task.deadline:
            raise InvalidInputError("A benchmark needs a task with a `run`, and with no `deadline`.")
        modules = {f"{_FOLDER}/{name}.py": callback.__file__ for name in ("anysky_callback", "sky_callback")}
        task = replace(
            task,
            run=_PRELUDE + task.run,
            envs={**task.envs, "ANYSKY_BENCH": "1"},
            file_mounts={**task.file_mounts, **modules},
            resources_ordered=False,
        )
        candidates = [
            replace(task, name=f"candidate-{number}", resources=(each,))
            for number, each in enumerate(task.resources)
        ]
        self._config_flags = config_flags
        self._parts = [cluster_changes.Submission(each, None, config_flags) for each in candidates]
        self.plans = [planning.plan([each], False, config_flags, may_wait=True) for each in candidates]
        for plan in self.plans:
            if not plan.tasks[0].offers:
                raise ResourcesUnavailableError(plan.tasks[0].explanation(), "\n".join(plan.notes) or None)
        self.ceilings = [max(offer.hourly_cost for offer in plan.tasks[0].offers) for plan in self.plans]
        notes = [*(part.notes for part in self._parts), *(plan.notes for plan in self.plans)]
        self.notes = list(dict.fromkeys(note for each in notes for note in each))

    def launch(self, name: str, say: cluster_changes.Say) -> int:
        tasks = [
            part.for_later(say, ceiling=most) for part, most in zip(self._parts, self.ceilings, strict=True)
        ]
        wish = BenchWish(
            caller=caller(self._config_flags),
            request_id=new_request_id(),
            name=name,
            tasks=tasks,
        )
        return post(path("benches"), wish, int)


def listing(name: str | None = None) -> list[BenchInfo]:
    return get(path("benches", name=name), list[BenchInfo])


def delete(name: str) -> None:
    post(path("benches", name, "delete"), Call(caller=caller_without_config()), type(None))
