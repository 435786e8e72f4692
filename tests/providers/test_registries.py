"""One registry login means the same to Docker, Kubernetes and Slurm, and goes only to its own server."""

import asyncio
import base64
import dataclasses
import http.server
import json
import threading
from types import SimpleNamespace

import pytest

from anysky.providers.containers import blueprints, registry_logins
from anysky.providers.containers import on_machine as containers
from anysky.providers.contract import Account, GroupSpec
from anysky.providers.slurm.placement import Container
from anysky.providers.slurm.submission import registry_files
from anysky.spec.config import Config
from anysky.spec.fittings import Fittings, RegistryLogin
from anysky.spec.resources import ResourceSpec
from anysky.spec.support import job_notes, launch_notes
from anysky.spec.task import TaskSpec

ECR = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"


def group_of(image, server, password="hunter2\n"):
    return GroupSpec(
        name="g",
        cluster_name="c",
        owner="me",
        count=1,
        autostop=None,
        keys=None,
        offer=SimpleNamespace(region=None, memory_gb=None),
        resources=ResourceSpec(docker_image=image),
        placement={},
        fittings=Fittings(registry=RegistryLogin("me", password, server)),
    )


@pytest.mark.parametrize(
    ("image", "server", "pulled", "sent_to"),
    [
        ("team/app", "https://GHCR.io/", "ghcr.io/team/app", "ghcr.io"),
        ("app:1", "host:5000/team", "host:5000/team/app:1", "host:5000"),
        ("nvcr.io/nvidia/app", "nvcr.io", "nvcr.io/nvidia/app", "nvcr.io"),
        ("other.io/app", "nvcr.io", "other.io/app", "nvcr.io"),
        ("team/app", "https://index.docker.io/v1/", "team/app", "docker.io"),
        ("team/app", "", "team/app", "docker.io"),
        ("/images/a.sif", "nvcr.io", "/images/a.sif", "nvcr.io"),
        (None, "nvcr.io", "buildpack-deps:24.04", "nvcr.io"),
    ],
)
def test_an_image_is_looked_for_on_the_server_of_its_login(image, server, pulled, sent_to):
    group = group_of(image, server)
    made = blueprints.blueprint(group, 0, "node", [], [])
    assert made["image"] == pulled and "hunter2" not in str(made)
    assert registry_logins.login_of(group) == {"server": sent_to, "username": "me", "password": "hunter2"}


def test_slurm_gives_a_password_only_to_its_own_registry():
    def files(image, server, uses_pyxis=False, **login):
        return registry_files(group_of(image, server, **login), Container(image, [], uses_pyxis))

    assert files("docker://ghcr.io/a", "https://ghcr.io")["registry/password"] == "hunter2"
    assert files("docker://team/a", "index.docker.io")["registry/password"] == "hunter2"
    assert files("docker://quay.io/a", "ghcr.io") == files("docker://team/a", "ghcr.io") == {}
    assert files("a", "host:5000", True) == {
        "registry/.credentials": "machine host login me password hunter2\n"
    }
    assert files("a", ECR, True, password="") == {}  # which leaves the user's own Enroot config in force


class Ecr(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.signatures.append(self.headers["Authorization"])
        token = base64.b64encode(b"AWS:twelve-hours").decode()
        body = json.dumps({"authorizationData": [{"authorizationToken": token}]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_an_empty_password_for_ecr_is_filled_from_the_callers_credentials(tmp_path, monkeypatch):
    async def refusing_machine(*_, request, depot):
        logins.append(request["login"])
        return {"failure": {"message": "cannot pull it", "blame": "request", "hint": None}}

    async def pull(group, **variables):
        account = Account({"HOME": str(tmp_path), **variables}, Config({}))
        provider = SimpleNamespace(
            account=account, context=context, depot=None, ending=lambda _: {"kind": ""}
        )
        node, host = SimpleNamespace(id="n", rank=0, cards=None), SimpleNamespace(is_shared=False)
        with pytest.raises(containers.Unfit) as unfit:
            await containers.start_container(provider, group, node, host, print)
        return unfit.value.error.hint

    async def scenario(port):
        group = group_of("app", ECR, password="")
        keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key"}
        keys["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
        await asyncio.gather(pull(group, **keys), pull(group, **keys))
        await pull(dataclasses.replace(group, resources=ResourceSpec(docker_image="quay.io/app")), **keys)
        assert "could get no ECR token" in await pull(group)

    logins, context = [], SimpleNamespace(cache={})
    monkeypatch.setattr(containers, "ask_agent", refusing_machine)
    monkeypatch.setattr("anysky.storage.aws_sources.may_have_instance_role", lambda _: False)
    with http.server.HTTPServer(("127.0.0.1", 0), Ecr) as server:
        server.signatures = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            asyncio.run(scenario(server.server_port))
        finally:
            server.shutdown()
    assert logins == [{"server": ECR, "username": "AWS", "password": "twelve-hours"}] * 2 + [None] * 2
    (signature,) = server.signatures
    assert "/eu-west-1/ecr/" in signature


@pytest.mark.parametrize("notes_for", [launch_notes, job_notes])
def test_the_plan_says_that_a_token_will_leave_this_computer(notes_for):
    def notes(password):
        login = {"SERVER": ECR, "USERNAME": "", "PASSWORD": password}
        return notes_for(TaskSpec(envs={f"SKYPILOT_DOCKER_{name}": value for name, value in login.items()}))

    assert "ECR token" in notes("")[0]
    assert notes("own") == []
