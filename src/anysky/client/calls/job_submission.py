"""Submitting managed jobs."""

from collections.abc import Sequence

from msgspec.structs import replace

from anysky.api.managed import JobsPreview, JobsPreviewCall, JobWish, TaskWish, check_size
from anysky.api.plans import Plan
from anysky.client.calls import cluster_changes
from anysky.client.transport.connection import caller, new_request_id, path, post
from anysky.spec.dependencies import parents_of
from anysky.spec.support import check_job
from anysky.spec.task import GroupHeader, TaskSpec


class JobSubmission:
    """Making one checks each task's files and buckets, ahead of any prompt."""

    def __init__(
        self,
        tasks: Sequence[TaskSpec],
        header: GroupHeader,
        config_flags: Sequence[str] = (),
        *,
        name: str | None = None,
        num_jobs: int = 1,
        pool: str | None = None,
    ) -> None:
        header = replace(header, name=name or header.name)
        check_size(len(tasks), num_jobs)
        check_job(tasks, header)
        self._parts = [cluster_changes.Submission(task, None, config_flags) for task in tasks]
        self._call = JobsPreviewCall(
            caller=caller(config_flags),
            header=header,
            tasks=[
                TaskWish(task, caller(config_flags, task.config).config, depends_on=parents)
                for task, parents in zip(tasks, parents_of(tasks, header), strict=True)
            ],
            num_jobs=num_jobs,
            pool=pool,
        )

    @property
    def upload_notes(self) -> list[str]:
        return list(dict.fromkeys(note for part in self._parts for note in part.upload_notes))

    def preview(self) -> JobsPreview:
        seen = post(path("jobs", "preview"), self._call, JobsPreview)
        own = dict.fromkeys(note for part in self._parts for note in part.notes)
        return JobsPreview(seen.plan, [*own, *seen.notes])

    def launch(self, say: cluster_changes.Say, agreed: Plan | None) -> list[int]:
        """No attempt will cost more an hour than the dearest offer in `agreed`."""
        call, tasks = self._call, []
        for position, (part, asked) in enumerate(zip(self._parts, call.tasks, strict=True)):
            ceiling = max(each.hourly_cost for each in agreed.tasks[position].offers) if agreed else None
            tasks.append(part.for_later(say, ceiling=ceiling, depends_on=asked.depends_on))
        wish = JobWish(
            caller=call.caller,
            request_id=new_request_id(),
            header=call.header,
            tasks=tasks,
            num_jobs=call.num_jobs,
            pool=call.pool,
        )
        return post(path("jobs"), wish, list[int])
