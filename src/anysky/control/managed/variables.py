"""The variables that tell a task, and its `event_callback`, which job it belongs to."""

import datetime
from collections.abc import Sequence

from anysky.agent.protocol.messages import with_aliases
from anysky.state.managed_rows import ManagedJob


def job_variables(job: ManagedJob, task_names: Sequence[str | None], task_id: int) -> dict[str, str]:
    stamp = datetime.datetime.fromtimestamp(job.submitted_at, datetime.UTC).strftime("%Y-%m-%d-%H-%M-%S-%f")
    task_ids = [
        f"sky-managed-{stamp}_{name or job.name or 'job'}_{job.id}-{index}"
        for index, name in enumerate(task_names)
    ]
    own = {
        "MANAGED_JOB_ID": str(job.id),
        "TASK_ID": task_ids[task_id],
        "TASK_IDS": "\n".join(task_ids),
        "JOB_RANK": str(job.rank),
        "NUM_JOBS": str(job.count),
    }
    of_group = {"JOBGROUP_NAME": job.name or "", "ROOT_JOB_ID": str(job.id)} if job.is_group else {}
    return with_aliases(own | of_group)
