"""What the Docker driver builds into a container, and how names and options are read."""

import contextlib
import dataclasses
import fnmatch
import json
import socket

import pytest

from anysky.agent.containers.engine import Engine
from anysky.agent.ending import container_keeper
from anysky.errors import InvalidInputError
from anysky.providers.containers import blueprints
from anysky.providers.errors import BadRequest, LostRace, NoCapacity, NotReady
from anysky.spec.containers import check_run_options, image_label
from anysky.spec.fittings import Fittings, RegistryLogin
from anysky.spec.resources import ResourceSpec
from tests.beds.fake_gpus import nvidia_smi_script
from tests.providers.docker_rig import DockerRig


@pytest.fixture
def docker(request, tmp_path):
    with contextlib.closing(DockerRig(tmp_path, request)) as made:
        yield made


def test_cards_are_shared_out_and_counted_from_zero_inside(docker, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "docker")  # as if the engine were on this computer
    smi = docker.folder / "bin" / "nvidia-smi"
    smi.write_text(nvidia_smi_script("NVIDIA L4", 3, 23034))
    smi.chmod(0o755)
    docker.variables["PATH"] += ":/usr/bin:/bin"
    one, two = ({"accelerators": {"L4": count}} for count in (1, 2))
    first, rival = docker.group(offer=one), docker.group(offer=one)
    docker.until(lambda: docker.create(first))
    with pytest.raises(LostRace, match="card 0 is taken"):
        docker.until(lambda: docker.create(rival))
    second = docker.launch(offer=two)
    (node,) = docker.nodes(second)
    assert node.cards == {"0": 1, "1": 1}
    assert "NVIDIA_VISIBLE_DEVICES=1,2\0" in docker.shell(second, node, "cat /proc/1/environ")
    with pytest.raises(NoCapacity):
        docker.group(offer=one)


def test_a_bucket_mount_gets_fuse_and_ports_cannot_grow(docker, engine):
    group = docker.group(docker_image=engine.image("USER 1000").removeprefix("docker:"), ports=("80-81",))
    group = dataclasses.replace(group, fittings=Fittings(fuse_folders=("/bucket",)))
    (node,) = docker.until(lambda: docker.create(group))
    script = ": <>/dev/fuse && touch /bucket/mine && sudo mount -t tmpfs none /mnt && echo fine"
    assert docker.shell(group, node, script) == "fine\n"
    assert sorted(node.endpoints) == [80, 81]
    with pytest.raises(BadRequest, match="cannot publish more"):
        docker.open_ports(dataclasses.replace(group, resources=ResourceSpec(ports=("80-82",))))


def test_a_pull_that_fails_falls_back_on_the_copy_unless_the_login_is_refused(docker, engine):
    name = engine.publish(engine.image(f"LABEL test={engine.owner}", base="localhost/small:test"))

    def create(password):
        group = docker.group(docker_image=f"{engine.registry}/{name}")
        login = password and RegistryLogin("tester", password, engine.registry)
        said = []
        while True:
            try:
                docker.create(dataclasses.replace(group, fittings=Fittings(registry=login)))
                return " ".join(said)
            except NotReady as news:
                said.append(news.message)

    assert "using the copy" not in create(engine.password)
    assert "using the copy" in create(None)
    with pytest.raises(BadRequest, match="cannot pull") as refusal:
        create("wrong")
    assert refusal.value.scope == "everywhere"


def test_a_container_that_sees_every_card_keeps_the_hosts_numbers():
    cards = {"10": 0.5, "2": 1.0}
    assert blueprints.as_seen_inside(cards, ["--privileged=false"]) == {"0": 1.0, "1": 0.5}
    for options in (["--privileged"], ["--gpus", "all"]):
        assert blueprints.as_seen_inside(cards, options) == cards


@pytest.mark.parametrize("text", ["--name=x", "-v a:b --rm", "--gpus 2", "-v $HOME:/home", "-e 'A=b"])
def test_run_options_that_cannot_work_are_refused(text):
    with pytest.raises(InvalidInputError):
        check_run_options(text)


def test_the_plan_names_the_image_of_each_region():
    resources = ResourceSpec(image_id={"East": "docker:a", "west": "ami-1"})
    labels = [image_label(resources, region, "stock") for region in ("east", "west", "north")]
    assert labels == ["docker:a on stock", "ami-1", "stock"]
    assert image_label(ResourceSpec(), None, None) is None


@pytest.mark.parametrize(
    ("described", "is_pulled"),
    [
        ({"RepoDigests": []}, False),
        ({"RepoDigests": ["a@sha256:0"]}, True),
        ({"RepoDigests": ["a@sha256:0"], "Identity": {"Build": [{"Ref": "r"}]}}, False),
        ({"RepoDigests": ["a@sha256:0"], "Identity": {"Pull": [{"Repository": "a"}]}}, True),
    ],
)
def test_an_image_that_was_built_here_is_not_pulled_over(tmp_path, described, is_pulled):
    client = tmp_path / "docker"
    client.write_text(f"#!/bin/sh\necho $1 >>$0.calls\necho '{json.dumps([described])}'\n")
    client.chmod(0o755)
    Engine({"PATH": str(tmp_path)}).fetch({"image": "a", "may_refresh": True}, None, lambda _: None)
    assert ("pull" in (tmp_path / "docker.calls").read_text()) == is_pulled


def test_a_machine_of_ours_names_its_cards_devices_so_that_systemd_keeps_them(monkeypatch):
    devices = ["/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm"]
    monkeypatch.setattr(container_keeper.glob, "glob", lambda pattern: fnmatch.filter(devices, pattern))
    monkeypatch.setattr(container_keeper.shutil, "which", lambda name: name)

    def named(cards, is_shared):
        order = {"card_options": blueprints.card_options(cards, []), "shared_host": is_shared}
        options = container_keeper._hardware_options({"order": {**order, "blueprint": {"options": []}}})
        return [each.removeprefix("--device=") for each in options if each.startswith("--device=")]

    assert (named(["0"], False), named(["0"], True), named([], False)) == (devices, [], [])
