"""A Kubernetes cluster on this computer, made by kind."""

import json
import re
import shutil
import subprocess

from anysky.errors import AnyskyError, InvalidInputError

PORT_COUNT = 100


def context_of(name: str) -> str:
    return f"kind-{name}"


def exists(name: str) -> bool:
    if not re.fullmatch("[a-z0-9][a-z0-9.-]{0,40}", name):
        raise InvalidInputError(
            f"{name!r} cannot name a cluster.", "Use lower-case letters, digits and dashes."
        )
    return name in _kind("get", "clusters").split()


def create(name: str, num_nodes: int, first_port: int) -> None:
    """Its node ports are the ones that are published here, so a task's ports can be reached anywhere."""
    ports = range(first_port, first_port + PORT_COUNT)
    published = [{"containerPort": port, "hostPort": port, "listenAddress": "127.0.0.1"} for port in ports]
    options = {"service-node-port-range": f"{ports[0]}-{ports[-1]}"}
    patch = {"kind": "ClusterConfiguration", "apiServer": {"extraArgs": options}}
    # kind keeps pods off a control plane that has workers.
    workers = [{"role": "worker"}] * (num_nodes if num_nodes > 1 else 0)
    config = {
        "kind": "Cluster",
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "kubeadmConfigPatches": [json.dumps(patch)],
        "nodes": [{"role": "control-plane", "extraPortMappings": published}, *workers],
    }
    _kind("create", "cluster", "--name", name, "--wait", "5m", "--config", "-", given=json.dumps(config))


def select(name: str) -> None:
    _kind("export", "kubeconfig", "--name", name)


def delete(name: str) -> None:
    _kind("delete", "cluster", "--name", name)


def _kind(*arguments: str, given: str = "") -> str:
    program = shutil.which("kind")
    if program is None:
        raise AnyskyError(
            "kind is not installed.", "See https://kind.sigs.k8s.io. It needs Docker or Podman."
        )
    done = subprocess.run(
        [program, *arguments], input=given, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise AnyskyError(f"`kind {' '.join(arguments[:2])}` failed:\n{done.stderr.strip()[-1500:]}")
    return done.stdout
