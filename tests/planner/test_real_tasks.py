"""Every public task file, planned on the real price lists of all clouds by a user who has set nothing up."""

import asyncio
import collections
import contextlib
import json
import os
import re
from pathlib import Path
from unittest import mock

import pytest
from msgspec.structs import replace

from anysky.cli.task_options import job_from_command_line
from anysky.client.calls import planning
from anysky.errors import VolumeNotFoundError
from anysky.server.assembly import running_services
from anysky.server.routes import planning as routes
from tests.planner.plan_audit import Audit, Request
from tests.planner.price_rows import rows_by_cloud

MANUAL = Path(__file__).parents[2] / "docs" / "planning.md"
OFFERS = "Offers"
NO_VOLUME = "It names a volume that does not exist"
# By the requirement that ruled out the first cloud of the first task that has no offer.
REASONS = {
    "infra": "It names Kubernetes or Slurm, which is not set up",
    "region": "The price list lacks its region, or its machine there",
    "memory": "It asks for `memory` with a RunPod GPU, for which none is listed",
    "accelerators": "No machine has that model, or that many",
    "accelerator_args": "It asks for a TPU node",
}


@contextlib.contextmanager
def planner(home, catalog):
    """What `anysky plan FILE --all-clouds` does, with the server in this process."""
    own = {
        "HOME": home,
        "ANYSKY_HOME": home,
        "PATH": home,
        "ANYSKY_CATALOG_DIR": catalog,
        "ANYSKY_OFFLINE": 1,
    }
    with (
        mock.patch.dict(os.environ, {k: str(v) for k, v in own.items()}, clear=True),
        asyncio.Runner() as runner,
    ):
        cleanup = contextlib.AsyncExitStack()
        services = runner.run(cleanup.enter_async_context(running_services(home, is_team=False)))

        def plan(path):
            tasks, header = job_from_command_line([str(path)], {}, for_plan=True)
            requests = [[Request.of(each, task.num_nodes) for each in task.resources] for task in tasks]
            return list(zip(planning.plan(tasks, True, header=header).tasks, requests, strict=True))

        try:
            with mock.patch.object(
                planning, "post", lambda _, call, __: runner.run(routes.plan(services, call))
            ):
                yield plan
        finally:
            runner.run(cleanup.aclose())


def outcome_of(path, plan, audit):
    try:
        tasks = plan(path)
    except VolumeNotFoundError as error:
        name = re.fullmatch(r"There is no volume named (.+)\.", error.message)[1]
        assert name in path.read_text() and "anysky volumes apply" in error.hint, path
        return NO_VOLUME
    assert [text for task, requests in tasks for text in audit.untruths(task, requests)] == [], path
    lacking = [task for task, _ in tasks if not task.offers]
    for task in lacking:
        names_a_command = any(re.search("`.+`", each.reason) for each in task.rejected)
        assert task.nearest or names_a_command, f"{path} names no next step: {task.explanation()}"
    return REASONS[lacking[0].rejected[0].requirement] if lacking else OFFERS


def assert_the_audit_can_fail(task, requests, audit):
    """Each falsehood is one change to a true plan for one H100."""
    offer = next(each for each in task.offers if each.cloud == "lambda")
    refusal = next(each for each in task.rejected if each.reason == "no H100")
    others = [each for each in task.offers if each.cloud != "lambda"]
    changes = {
        "accelerators": {"H100": 2},
        "cloud": "aws",
        "region": "mars",
        "cpus": 3,
        "memory_gb": 3,
        "use_spot": True,
        "hourly_cost": offer.hourly_cost - 0.01,
    }
    false_plans = [
        *(replace(task, offers=[*task.offers, replace(offer, **{key: new})]) for key, new in changes.items()),
        replace(task, offers=others),
        *(
            replace(
                task, offers=others, rejected=[*task.rejected, replace(refusal, cloud="lambda", reason=lie)]
            )
            for lie in ("no H100", "H100 comes 8 to a machine, not 1", "cannot open ports", "it is too far")
        ),
    ]
    assert not any(audit.untruths(task, requests))
    assert all(any(audit.untruths(each, requests)) for each in false_plans)
    for key, other in {"accelerator": "A100", "cpus": "500+", "memory": "1", "region": "US"}.items():
        assert any(audit.untruths(replace(task, rejected=[]), [requests[0]._replace(**{key: other})]))


@pytest.mark.long
def test_each_gives_true_offers_or_a_true_reason_and_a_next_step(shared_data, tmp_path):
    folder, audit = shared_data / "task-files", Audit(rows_by_cloud(shared_data / "catalog"))
    readings = json.loads((folder / "expected.json").read_text())
    paths = [folder / name for name, reading in readings.items() if reading["accepted"]]
    (tmp_path / "h100.yaml").write_text("resources: {accelerators: H100}")
    with planner(tmp_path, shared_data / "catalog") as plan:
        assert_the_audit_can_fail(*plan(tmp_path / "h100.yaml")[0], audit)
        outcomes = collections.Counter(outcome_of(path, plan, audit) for path in paths)
    section = MANUAL.read_text().partition("## Public task files")[2].partition("\n## ")[0]
    documented = {what: int(count) for count, what in re.findall(r"\| (\d+) \| (.+) \|", section)}
    assert outcomes == documented
    assert f"{len(paths)} public task files" in section
