"""Every route, with every role and across workspaces."""

import contextlib
import json
import re
import time
import uuid

import pytest

from anysky.providers.contract import Account, Context
from anysky.providers.registry import Providers
from anysky.server.access.credential_homes import Homes
from anysky.server.app import ROUTES
from anysky.server.dashboard.browser_routes import dashboard_routes
from anysky.spec.config import Config
from anysky.state.team.workspaces import Workspace
from anysky.state.vault import Vault
from anysky.storage.aws_sources import may_have_instance_role
from tests.dashboard.cookies import signed_in
from tests.team.company import Company, request

# Written out apart from the routes, so that a new or changed one has to be thought about here.
ANYONE = "health login_methods log_in_with_password log_in_with_browser provider_callback log_in_with_code"
VIEWER = """
    openapi_document info metrics identity log_out change_password list_tokens create_token revoke_token
    list_workspaces status cluster queue hook_log job_log queue_of_jobs count_jobs overview_of_jobs
    follow_job list_benches list_buckets bucket_notes cost_report spending events plan accelerators check
    list_pools pool_events list_requests request_updates list_services replica service_events gateway_log
    list_volumes ssh_access node_readings debug_dump dashboard_link
"""
USER = """
    preview launch exec_task start stop down autostop cancel session tunnel ssh launch_jobs cancel_jobs
    preview_jobs launch_bench delete_bench review_buckets prepare_buckets fill_bucket delete_bucket
    apply_pool pool_down cancel_request serve_up serve_update serve_rollback serve_down missing_content
    put_manifest put_files preview_volume apply_volume delete_volume list_secrets set_secret delete_secret
"""
ADMIN = """
    list_users add_user change_user audit_log create_workspace change_workspace delete_workspace
    change_credentials orphans adopt pools_up pools_down label_hosts
"""
OPERATOR = "shutdown first_token"
RANKS = {
    name: rank for rank, names in enumerate((ANYONE, VIEWER, USER, ADMIN, OPERATOR)) for name in names.split()
}
HIDDEN = "classified"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A private workspace with one of each thing, all named HIDDEN, and people in and outside it."""
    with contextlib.closing(Company(tmp_path_factory.mktemp("lab"))) as company:
        company.start(api_server={"requests_per_second": 1000})
        ada = company.hire("ada")
        company.tokens = {name: company.token_for(name, role) for name, role in _OTHERS.items()}
        company.admin(
            "workspace", "create", "lab", "--private", "--add-user", "ada", "--add-user", "colleague"
        )
        company.give_cloud("lab")
        ada("workspace", "use", "lab")
        ada.launch(HIDDEN, f"echo {HIDDEN}", infra="rented")
        ada("jobs", "launch", "-y", "-d", "-n", HIDDEN, "--infra", "rented", "sleep 600")
        ada(
            "jobs",
            "pool",
            "apply",
            "-y",
            "-p",
            HIDDEN,
            ada.task(pool={"workers": 0}, resources={"infra": "rented"}),
        )
        idle = {
            "ports": 8000,
            "replica_policy": {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 1},
        }
        company.configure(api_server={"requests_per_second": 1000}, serve={"host": "127.0.0.1"})
        ada("serve", "up", "-y", "-n", HIDDEN, "--infra", "rented", ada.task(service=idle, run="sleep 600"))
        ada("volumes", "apply", "-y", ada.task(name=HIDDEN, type="folder", infra="rented"))
        ada("secrets", "set", HIDDEN, input="value")
        company.ada, company.request_id = ada, ada.json("api", "status", "-a")[-1]["request_id"]
        yield company


_OTHERS = {"colleague": "user", "outsider": "user", "onlooker": "viewer"}


def ask(lab, route, token, **headers):
    """With a body that every kind of call accepts, aimed at the things in the private workspace."""
    values = {"prefix": lab.request_id, "job_id": 1, "replica_id": 1, "event": "stop", "tree": "0" * 64}
    path = re.sub(r"{(\w+)}", lambda name: str(values.get(name[1], HIDDEN)), route.path)
    task = {"run": "true", "resources": [{"cloud": "rented"}]}
    body = {
        "request_id": uuid.uuid4().hex,
        "task": task,
        "autostop": {"idle_seconds": 600},
        "all_users": True,
        "names": [HIDDEN],
        "cluster_names": [HIDDEN],
        "job_ids": [1],
        "follow": False,
        "workers": 0,
        "replica": {"task": {**task, "service": {"ports": 8000}}},
    }
    body["task"] = None if route.function.__name__ == "cancel_jobs" else task
    return lab.call(
        route.method, f"{path}?port=22&follow=false&finished=true&all_users=true", body, token, **headers
    )


@pytest.mark.long
def test_every_route_answers_only_those_whom_it_is_for(lab):
    assert sorted(RANKS) == sorted(route.function.__name__ for route in ROUTES)
    stranger = lab.token_for("stranger")
    for route in ROUTES:
        rank, name = RANKS[route.function.__name__], route.function.__name__
        for token in (None, "anysky_made_up", stranger + "x"):
            assert (ask(lab, route, token)[0] == 401) == (rank > 0), name
        for own_rank, token in enumerate((lab.tokens["onlooker"], stranger, lab.token), 1):
            path = re.sub(r"{\w+}", "none", route.path)
            status, answer = lab.call(route.method, path, b"malformed", token)
            assert status < 500 and status != 401 and (status == 403) == (own_rank < rank), (name, answer)


@pytest.mark.long
def test_nothing_of_a_private_workspace_is_seen_or_changed_from_outside(lab):
    before = _everything(lab)
    for route in (each for each in ROUTES if RANKS[each.function.__name__]):
        name = route.function.__name__
        for who in ("outsider", "onlooker"):
            status, answer = ask(lab, route, lab.tokens[who], Anysky_Workspace="lab")
            assert status == 404 and "no workspace lab" in answer["message"], name
            status, answer = ask(lab, route, lab.tokens[who])
            assert status < 500, name
            if status == 200 and name not in ("openapi_document", "preview"):
                assert not re.search(rf'{HIDDEN}|"lab"|"ada"', _text(answer)), (name, answer)
    for verb in ("status", "jobs/queue", "volumes/list", "readings"):
        assert lab.call("POST", f"/{verb}", {"all_users": True}, lab.tokens["outsider"], expect=200) == []
    assert _everything(lab) == before


def test_the_dashboard_has_the_same_roles_and_workspaces(lab):
    of_admins = ("users_page", "audit_page", "config_page", "save_config")
    of_anyone = ("to_dashboard", "enter", "sign_in", "static_file")
    ranks = RANKS | dict.fromkeys(of_admins, 3) | dict.fromkeys(of_anyone, 0)
    before, seen_by_colleague = _everything(lab), set()
    browsers = {
        who: signed_in(lab.url + json.loads(lab.call("POST", "/dashboard-link", {}, token, 200)))
        for who, token in lab.tokens.items()
    }
    for route in dashboard_routes(ROUTES):
        name, rank = route.function.__name__, ranks.get(route.function.__name__, 1)
        if rank and name not in ("sign_out", "create_token"):
            assert ask(lab, route, lab.token, **{"Anysky-Key": "none"})[0] == 401, name
            for who, own_rank in (("onlooker", 1), ("outsider", 2)):
                status, answer = ask(lab, route, None, **browsers[who])
                assert status < 500 and status != 401 and (status == 403) == (own_rank < rank), (name, answer)
                assert status != 200 or not re.search(rf"{HIDDEN}|\b(lab|ada)\b", _text(answer)), (
                    name,
                    answer,
                )
            answer = _text(ask(lab, route, None, **browsers["colleague"])[1])
            seen_by_colleague |= {name} if HIDDEN in answer and route.method == "GET" else set()
            assert "sleep 600" not in answer, name
    assert seen_by_colleague >= {
        f"{each}_page" for each in ("overview", "cluster", "job", "pool", "service", "volumes")
    }
    assert _everything(lab) == before


def test_a_colleague_sees_ones_things_and_can_neither_change_nor_enter_them(lab):
    before, denied, began = _everything(lab), set(), time.time()
    for route in (each for each in ROUTES if RANKS[each.function.__name__] == 2):
        if ask(lab, route, lab.tokens["colleague"], Anysky_Workspace="lab")[0] == 403:
            denied.add(route.function.__name__)
    assert denied == {
        *("preview", "launch", "exec_task", "start", "stop", "down", "autostop", "cancel", "cancel_request"),
        *("session", "tunnel", "ssh", "cancel_jobs", "apply_pool", "pool_down", "delete_volume"),
        *("serve_update", "serve_rollback", "serve_down"),
    }
    assert _everything(lab) == before
    colleague = {"token": lab.tokens["colleague"], "Anysky_Workspace": "lab"}
    assert lab.call("POST", "/status", {}, expect=200, **colleague) == []
    assert [
        each["name"] for each in lab.call("POST", "/status", {"all_users": True}, expect=200, **colleague)
    ] == [HIDDEN]
    assert lab.call("GET", "/secrets", expect=200, **colleague) == []
    on_pool = {"request_id": uuid.uuid4().hex, "pool": HIDDEN, "tasks": [{"task": {"run": "env"}}]}
    assert "belongs to ada" in lab.call("POST", "/jobs", on_pool, expect=403, **colleague)["message"]
    entries = lab.admin.json("audit", "--user", "colleague")
    denials = [each for each in entries if each["action"] == "down" and each["time"] > began]
    assert [(each["target"], each["outcome"]) for each in denials] == [(HIDDEN, "permission_denied")]


def test_knowing_a_digest_gets_nobody_anothers_file(lab):
    lab.ada.write("w/plan.txt", "the plan")
    lab.ada("exec", HIDDEN, "--workdir", "w", "true")
    (tree,) = (each.name for each in lab.server.state.glob("uploads/shelves/*/manifests/*/*"))
    assert lab.call("GET", f"/uploads/{tree}", token=lab.ada.token, expect=200)["manifest"] is False
    assert lab.call("GET", f"/uploads/{tree}", token=lab.tokens["outsider"], expect=200)["manifest"] is True
    (shelf,) = (each.name for each in lab.server.state.glob("uploads/shelves/*"))
    wish = {
        "request_id": uuid.uuid4().hex,
        "task": {},
        "uploads": [{"target": "~/x", "tree": tree, "shelf": shelf}],
    }
    refused = lab.call("POST", "/clusters/thief/launch", wish, lab.tokens["outsider"], expect=400)
    assert "have not all been uploaded" in refused["message"]


@pytest.mark.parametrize(
    ("parts", "why"),
    [
        ({"task": {"resources": [{"cloud": "local"}]}}, "server's own machine"),
        ({"task": {"resources": [{"cloud": "docker"}]}}, "server's own machine"),
        ({"task": {"resources": [{"cloud": "aws"}]}}, "workspace default that needs credentials"),
        ({"task": {"event_callback": "id"}}, "would run on the server"),
        ({"task": {"volumes": {"/x": {"host_path": "/etc"}}}}, "path of the host"),
        ({"task": {"volumes": {"/x": {"name": HIDDEN}}}}, "no volume named"),
        (
            {
                "buckets": [
                    {
                        "target": "~/x",
                        "url": "",
                        "mode": "COPY",
                        "location": {"store": "local", "bucket": ".."},
                    }
                ]
            },
            "own disk",
        ),
        *(
            ({"caller": {"config": config}}, "cannot be set by a remote user")
            for config in (
                {"aws": {"ssh_proxy_command": "id"}},
                {"AWS": {"Remote_Identity": "LOCAL_CREDENTIALS"}},
                {"docker": {"run_options": ["--privileged"]}},
                {"kubernetes": {"pod_config": {"spec": {"hostPID": True}}}},
                {"kubernetes": {"context_configs": {"c": {"namespace": "other"}}}},
                {"slurm": {"sbatch_options": {"uid": "0"}}},
                {"jobs": {"webhook": "http://127.0.0.1:1"}},
                {"storage": {"send_keys": ["s3"]}},
            )
        ),
    ],
)
def test_a_remote_user_gets_nothing_of_the_servers_own(lab, parts, why):
    wish = {"request_id": uuid.uuid4().hex, "task": {"resources": [{"cloud": "rented"}]}, **parts}
    status, answer = lab.call("POST", "/clusters/grab/launch", wish, lab.tokens["outsider"])
    assert 400 <= status < 500 and why in _text(answer)


def test_what_a_remote_caller_says_of_themselves_is_not_believed(lab):
    lab.server.write("home/.rented", str(lab.cloud.state))
    lab.admin("workspace", "create", "bare")
    claims = {"user": "ada", "workspace": "lab", "variables": {"HOME": str(lab.server.home)}}
    call = {"caller": {**claims, "config": {"allowed_clouds": ["local"]}}, "names": ["rented", "local"]}
    found = lab.call(
        "POST", "/check", call, lab.tokens["outsider"], 200, Anysky_Workspace="bare", Anysky_User="ada"
    )
    assert [each["enabled"] for each in found] == [False] * len(found)
    assert lab.call("POST", "/providers/ssh/pools/up", {"file": "/etc/passwd"})[0] == 403

    lab.server.environment["USER"] = "outsider"
    lab.server.launch("servers-own", "-w", "bare", "true")
    for token in (lab.tokens["outsider"], lab.token):
        assert (
            "own machine" in lab.call("GET", "/nodes/servers-own/session", token=token, expect=403)["message"]
        )
    lab.server("down", "-y", "servers-own")


def test_sizes_rates_and_versions(company):
    company.start(api_server={"requests_per_second": 2, "max_upload_gb": 1e-6})
    ada = company.hire("ada")
    assert company.call("POST", "/status", b" " * (16 * 2**20 + 1))[0] == 413
    assert company.call("POST", "/auth/password", b" " * 20_000, None)[0] == 413
    ada.write("w/large", "x" * 2000)
    assert "over 1e-06 GB" in ada.launch("c", "--workdir", "w", "true", infra="rented", expect=1).stderr
    answers = [request(company.url, "GET", "/info", token=ada.token) for _ in range(60)]
    assert next(headers for status, headers, _ in answers if status == 429)["Retry-After"] == "1"
    ada("api", "info")  # which waits its turn

    assert "Upgrade the client" in company.call("GET", "/info", expect=409, Anysky_Api="0-0")["hint"]
    assert "Upgrade the server" in company.call("GET", "/info", expect=409, Anysky_Api="2-3")["hint"]
    assert "upgrade the server" in company.call("GET", "/next-years-route", expect=404)["hint"]
    company.call("GET", "/info", expect=200, Anysky_Api="1-2", Anysky_Build="99.0 0")


def _text(answer):
    return answer.decode(errors="replace") if isinstance(answer, bytes) else json.dumps(answer)


def _everything(lab):
    ada = {"token": lab.ada.token, "expect": 200, "Anysky_Workspace": "lab"}
    return (
        [(each["name"], each["status"], each["autostop"]) for each in lab.call("POST", "/status", {}, **ada)],
        len(lab.call("GET", f"/clusters/{HIDDEN}/jobs", **ada)),
        ["CANCEL" in each["status"] for each in lab.call("POST", "/jobs/queue", {}, **ada)],
        [
            (each["name"], each["version"])
            for kind in ("job-pools", "services")
            for each in lab.call("GET", f"/{kind}", **ada)
        ],
        [
            each["name"]
            for each in (*lab.call("POST", "/volumes/list", {}, **ada), *lab.call("GET", "/secrets", **ada))
        ],
    )


def test_a_workspace_has_the_servers_machine_identity_only_if_it_is_given_it(tmp_path):
    own = {"AWS_EC2_METADATA_SERVICE_ENDPOINT": "http://127.0.0.1:1", "AWS_SECRET_ACCESS_KEY": "the server's"}
    homes, providers = Homes(tmp_path, Vault(bytes(32)), own), Providers(Context(tmp_path, None, None))
    for is_given in (False, True):
        variables = homes.variables(Workspace(name="w", settings={"server_credentials": is_given}))
        assert ("the server's" in variables.values()) == is_given
        assert may_have_instance_role({**own, **variables}) == is_given
        open_to = {
            name for name in providers.names if providers.is_open_to(name, Account(variables, Config()))
        }
        assert open_to & {"gcp", "azure", "local", "docker"} == ({"gcp", "azure"} if is_given else set())
