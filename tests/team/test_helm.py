"""The image from the Dockerfile, installed with the chart on the k8s bed."""

import base64
import contextlib
import shutil
import subprocess
import urllib.request

import pytest
import yaml

from tests.beds import bed
from tests.beds.k8s import ADMIN_KUBECONFIG, Namespace
from tests.beds.stores import VARIABLES
from tests.e2e.user import until
from tests.team import programs
from tests.team.company import ROOT

IMAGE, NODE = "localhost/anysky:test", "10.77.0.11"
TINY = {"requests": {"cpu": "10m", "memory": "16Mi"}}


def build_image(sky, engine):
    context = sky.folder / "context"
    shutil.copytree(programs.installed("team", "wheels"), context / "wheels")
    for name in (
        "Dockerfile",
        ".dockerignore",
        "LICENSE",
        "README.md",
        "pyproject.toml",
        "requirements",
        "src",
    ):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    docker = [engine.client, "--host", engine.socket]
    settings = ("BASE=localhost/python:test", "PIP_NO_INDEX=1", "EXTRAS=aws,postgres")
    arguments = [f"--build-arg={each}" for each in settings]
    subprocess.run([*docker, "build", "--tag", IMAGE, *arguments, context], check=True, timeout=500)
    subprocess.run([*docker, "save", "--output", sky.folder / "image.tar", IMAGE], check=True, timeout=200)
    bed.command("k8s", "load", sky.folder / "image.tar")
    (sky.folder / "image.tar").unlink()


@pytest.mark.timeout(900)
def test_the_chart_runs_tasks_and_services_through_an_upgrade(postgres, stores, k8s, engine, sky):
    def helm(*arguments):
        program = programs.installed("helm", "bin", "helm")
        command = [program, "--kubeconfig", ADMIN_KUBECONFIG, "--namespace", own.name, *arguments]
        done = subprocess.run(command, env=sky.environment, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stderr + own.kubectl("describe", "pods")

    def install(release, **values):
        file = sky.write("values.yaml", yaml.safe_dump({**common, **values}))
        helm("upgrade", "--install", "--wait", release, ROOT / "deploy" / "helm" / "anysky", "-f", file)

    def address(service):
        return f"http://{NODE}:{own.get('services', service)['spec']['ports'][0]['nodePort']}"

    def sign_in(release):
        token = base64.b64decode(own.get("secrets", f"{release}-keys")["data"]["first-token"]).decode()
        until(
            lambda: (
                not sky(
                    "api", "login", "-e", address(release), "-t", "-", input=token, expect=None
                ).returncode
            )
        )

    def assert_clean_logs():
        # kubectl fails if a pod that an upgrade replaced goes between its listing and its reading.
        until(lambda: not any("deletionTimestamp" in pod["metadata"] for pod in own.items("pods")))
        logs = own.kubectl("logs", "--selector", "app.kubernetes.io/instance=team", "--tail", "-1")
        assert "Traceback" not in logs and "anysky_" not in logs

    build_image(sky, engine)
    tasks = {"server_credentials": True, "kubernetes": {**k8s.config()["kubernetes"], "namespace": k8s.name}}
    config = {"api_server": {"bucket": stores.bucket()}, "workspaces": {"default": tasks}}
    common = {
        "image": IMAGE,
        "resources": TINY,
        "service": {"type": "NodePort"},
        "gateway": {"ports": 1, "service": {"type": "NodePort"}, "resources": TINY},
        "env": [
            {"name": name, "value": value}
            for name, value in {**VARIABLES["s3"], "ANYSKY_OFFLINE": "1"}.items()
        ],
    }
    shared = {"replicas": 2, "database": {"secretName": "db"}, "tasksNamespace": k8s.name}
    with contextlib.closing(Namespace()) as own, contextlib.ExitStack() as cleanup:
        own.create("secrets", {"metadata": {"name": "db"}, "stringData": {"url": postgres}})
        cleanup.callback(helm, "uninstall", "--ignore-not-found", "team", "solo")
        install("team", config=config, **shared)
        sign_in("team")
        sky.write("w/index.html", "served\n")
        assert sky.launch("c", "--workdir", "w", "cat index.html", infra="k8s").stdout == "served\n"
        service = sky.task(
            workdir="w",
            run="exec python3 -m http.server 8000",
            service={"ports": 8000, "readiness_probe": "/"},
        )
        sky("serve", "up", "-y", "-n", "web", "--infra", "k8s", service)
        assert_clean_logs()

        install("team", config={**config, "budget": {"hourly": 5}}, **shared)
        assert sky("shell", "c", "cat ~/sky_workdir/index.html").stdout == sky.log("c", 1) == "served\n"
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert browser.open(address("team-gateway"), timeout=120).read() == b"served\n"
        sky("serve", "down", "-y", "web")
        sky("down", "-y", "c")
        until(lambda: not k8s.leftovers())
        assert_clean_logs()
        helm("uninstall", "team")

        # The bed's volumes are folders of root's, which fsGroup does not open, so this one is only checked.
        values = sky.write(
            "values.yaml",
            yaml.safe_dump({**common, "ingress": {"host": "a.example.com", "tlsSecretName": "a"}}),
        )
        helm("install", "solo", ROOT / "deploy" / "helm" / "anysky", "-f", values)
        assert own.get("persistentvolumeclaims", "solo") and own.get("ingresses", "solo")
