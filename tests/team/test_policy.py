"""The admin policy, as a class and at a URL."""

import re

import pytest

import anysky
from anysky.errors import AnyskyError
from anysky.spec.sdk.unreading import task_from
from tests.team.company import ROOT
from tests.team.listeners import listening

POLICIES = """
import anysky as sky

class Meddler(sky.AdminPolicy):
    @classmethod
    def validate_and_mutate(cls, request):
        task, config = request.task, request.skypilot_config
        if request.request_name == "down":
            raise RuntimeError(f"{request.request_options.cluster_name} is needed")
        key = task.secrets["KEY"].get_secret_value()
        task.update_envs({"SEEN": f"{request.user.name} {request.request_name} {key}"})
        config.set_nested(("shell", "strict"), True)
        return sky.MutatedUserRequest(task, config)

class Forgetful:
    @classmethod
    def validate_and_mutate(cls, request):
        pass

class Mover:
    @classmethod
    def validate_and_mutate(cls, request):
        request.task.update_file_mounts({"~/x": "/etc"})
        return sky.MutatedUserRequest(request.task, request.skypilot_config)
"""


@pytest.mark.long
def test_a_class_changes_and_refuses_requests_and_one_that_fails_refuses_all(company):
    (company.folder / "plug-ins" / "policies.py").write_text(POLICIES)
    (company.folder / "plug-ins" / "rules.py").write_text(
        re.search(r"```python\n(.*?)```", (ROOT / "docs" / "admin-policy.md").read_text(), re.S)[1]
    )
    ada = company.start(admin_policy="policies.Meddler").hire("ada")
    task = ada.task(secrets={"KEY": "hers"}, run="echo $SEEN $KEY; false; echo not strict")
    assert re.fullmatch(
        r"ada launch \S+ hers\n", said := ada.launch("c", task, infra="rented", expect=100).stdout
    )
    assert said.count("hers") == 1
    assert ada("exec", "c", task, expect=100).stdout.startswith("ada exec")
    assert ada("jobs", "launch", "-y", task, expect=100).stdout.startswith("ada jobs.launch")

    company.configure(admin_policy="policies.Meddler", admin_policy_scope="all")
    assert "refuses the request: c is needed" in ada("down", "-y", "c", expect=1).stderr
    for broken in ("policies.Forgetful", "policies.Mover", "policies.Absent", "absent.Policy"):
        company.configure(admin_policy=broken)
        assert "the admin policy failed" in ada("exec", "c", "true", expect=1).stderr
    (company.server.state / "config.yaml").write_text("admin_policy: [")
    assert "not valid YAML" in ada("exec", "c", "true", expect=1).stderr
    ada("down", "-y", "c")

    company.configure(admin_policy="rules.Thrifty")
    assert "at most 8 nodes" in ada.launch("c", "--num-nodes", 9, infra="rented", expect=1).stderr
    ada.launch("c", "true", infra="rented")
    assert ada.cluster("c")["autostop"] == 30


def test_a_url(sky):
    def judge(body):
        request = anysky.UserRequest.decode(body)
        if status := request.task.envs.get("STATUS"):
            return int(status), "not on a Friday"
        request.task.run = f"echo {request.request_options.cluster_name} {request.request_options.dryrun}"
        return 200, anysky.MutatedUserRequest(request.task, request.skypilot_config).encode()

    with listening(judge) as (url, _):
        sky.configure(admin_policy=f"{url}/key-in-the-path")
        assert sky.launch("c", "echo unchanged").stdout == "c False\n"
        assert "not on a Friday" in sky("exec", "c", "--env", "STATUS=400", "true", expect=1).stderr
        assert "status 500" in sky("exec", "c", "--env", "STATUS=500", "true", expect=1).stderr
        assert "policy failed" in sky("exec", "c", "--env", "STATUS=200", "true", expect=1).stderr
    said = sky("exec", "c", "true", expect=1).stderr
    assert "does not answer" in said and "key-in-the-path" not in said


@pytest.mark.filterwarnings("ignore")
def test_a_policy_is_shown_each_real_task_with_the_resources_that_it_has(shared_data):
    shown = 0
    for file in sorted((shared_data / "task-files").rglob("*.y*ml")):
        try:
            spec = anysky.Task.from_yaml(file)._to_spec()
        except AnyskyError:
            continue
        again = task_from(spec)._to_spec()
        assert sorted(map(repr, again.resources)) == sorted(map(repr, spec.resources)), file
        assert (again.run, again.envs, again.hooks, again.volumes) == (
            spec.run,
            spec.envs,
            spec.hooks,
            spec.volumes,
        )
        shown += 1
    assert shown > 300
