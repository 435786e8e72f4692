"""The same scripts on each kind of node. docs/node.md states what they rely on."""

import os
import platform
import shutil
from pathlib import Path

import pytest

import anysky
from anysky.agent.tools.locks import conda_packages
from anysky.agent.tools.pins import find_pin
from tests.contract.packages import publish, small_azure_lock
from tests.e2e.test_ssh_pools import write_pool

SCRIPTS = Path(__file__).with_name("scripts")
PACKAGES = ("plain", "for-user", "by-module", "in-venv", "by-uv", "in-uv-env", "by-uvx", "by-sudo")
SERVER = "10.77.0.1"

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(autouse=True)
def tools(sky, mirror):
    """micromamba is the very file that is pinned, so it comes by `tools.mirror`. The rest are repacked."""
    settings = {"mirror": f"{mirror.url}/makers", "pins": mirror.pins()}
    pin = find_pin("micromamba", platform.machine(), settings)
    mirror.files |= {pin.url.removeprefix(settings["mirror"]): "/releases/micromamba", "/greeting": b"hello"}
    mirror.requests.clear()
    sky.configure(tools=settings)


def launch(sky, mirror, infra, *flags, **task):
    """Returns the job's log."""
    envs = {**publish(mirror, *PACKAGES), "MIRROR": mirror.url}
    file = sky.task(envs=envs, config={"shell": {"strict": True}}, **task)
    sky.launch("c", file, "--detach-run", *flags, infra=infra)
    followed = sky.spawn("logs", "c")
    log, ending = followed.communicate(timeout=540)
    assert followed.returncode == 0, log[-3000:] + ending
    return log


def script(name):
    return (SCRIPTS / f"{name}.sh").read_text()


def keep_contract(sky, mirror, infra, *flags, before="", after="", later=""):
    """The dearest tools differ little by the kind of node, so each test adds its own share of them."""
    sky.write("work/.python-version", "2.1\n")
    sky.write("work/uv.toml", 'required-version = "<0.1"\n')
    sky.write("work/pyproject.toml", '[project]\nname = "odd"\nversion = "1"\nrequires-python = "<3"\n')
    setup, run = before + script("first_use") + after, script("later_use") + later
    log = launch(sky, mirror, infra, *flags, workdir="work", setup=setup, run=run)
    assert "contract kept by" in log
    return log


def with_small_az(sky, mirror):
    """The user gets a copy of anysky that differs only in the list of az's packages."""
    copy = shutil.copytree(Path(anysky.__file__).parent, sky.folder / "installed" / "anysky")
    (copy / "agent" / "tools" / "azure-cli.txt").write_text(small_azure_lock(mirror))
    sky.environment |= {"PYTHONPATH": str(copy.parent), "PIP_CONFIG_FILE": os.devnull}


def test_a_bare_ssh_machine_whose_downloads_get_no_answer(sky, vms, mirror):
    machine = vms.start("bare")
    mirror.ignores.add(machine.address)
    with_small_az(sky, mirror)
    write_pool(sky, vms, machine)
    sky("ssh", "up")
    assert "kept by 1000" in keep_contract(sky, mirror, "ssh", after='[ "$(az)" = azure-cli ]')

    # It tried once, and from then on asked the server, which got each file once.
    supplied = [(client, path) for client, path in mirror.requests if path.startswith(("/rel", "/makers"))]
    by_server = [path for client, path in supplied if client == SERVER]
    assert len(by_server) == len(set(by_server)) == len(supplied) - 1
    locked = {
        each.path for tool in ("curl", "wget", "rsync") for each in conda_packages(platform.machine(), tool)
    }
    assert {path.partition("/conda-forge/")[2] for path in by_server} == {"", *locked}
    assert sum(path.endswith(".whl") for path in by_server) == 2
    # The agent's Python serves the task too.
    assert mirror.askers("/releases/python.tar.gz") == [SERVER]
    sky("down", "-y", "c")
    sky("ssh", "down")
    assert machine.run("ls -A", user=vms.user).split() == [".bash_logout", ".bashrc", ".profile"]


def test_a_root_container_without_sudo_or_python(sky, engine, mirror):
    engine.serve(sky)
    image = engine.image(
        "RUN SUDO_FORCE_REMOVE=yes dpkg --purge sudo curl rsync",
        f"RUN echo 'deb [trusted=yes] {mirror.url}/apt ./' >/etc/apt/sources.list",
        base="localhost/bash:test",
    )
    log = keep_contract(sky, mirror, "docker", "--image-id", image, before=script("as_root"))
    assert "kept by 0" in log and "installing curl with apt-get" in log and "conda-forge, since" not in log
    assert mirror.askers("/releases/python.tar.gz") == [SERVER]


def test_a_non_root_pod_whose_python_is_externally_managed(sky, k8s, mirror):
    k8s.equip(sky, non_root=True)
    conda = {"after": script("conda_first_use"), "later": script("conda_later_use")}
    assert "kept by 4321" in keep_contract(sky, mirror, "k8s", **conda)
    # The image's own programs name its Python, and must see what pip has added.
    assert "plain" in sky("exec", "c", "/usr/bin/python3 -m plain").stdout


def test_apt_in_a_root_pod_through_the_images_own_sudo(sky, k8s, mirror):
    k8s.equip(sky)
    run = f"""
        echo 'deb [trusted=yes] {mirror.url}/apt ./' >/etc/apt/sources.list
        sudo apt-get install wget
        sudo --version && /usr/bin/wget -qO- $MIRROR/greeting
    """
    log = launch(sky, mirror, "k8s", run=run)
    assert "Sudo version" in log and log.rstrip().endswith("hello") and "debconf: unable" not in log


def test_a_slurm_job(sky, slurm, mirror):
    slurm.introduce(sky.home)
    assert "installing wget from conda-forge" in keep_contract(sky, mirror, "slurm")
    assert SERVER not in {client for client, _ in mirror.requests}


def test_a_python_without_pip_or_ensurepip_and_then_conda_first(sky, vms, mirror):
    machine = vms.start()
    machine.run("rm -r /usr/lib/python3.11/ensurepip")
    write_pool(sky, vms, machine)
    sky("ssh", "up")
    assert "/usr\n" in launch(sky, mirror, "ssh", run="python -c 'import sys; print(sys.base_prefix)'")
    assert mirror.requests == []
    run = "pip install plain && plain && python -m venv v && v/bin/pip install in-venv && v/bin/in-venv"
    assert {"plain", "in-venv"} <= set(launch(sky, mirror, "ssh", run=run).splitlines())

    sky("down", "-y", "c")
    run = """
        source ~/miniconda3/etc/profile.d/conda.sh
        pip install plain
        ~/miniconda3/bin/plain
    """
    assert "plain" in launch(sky, mirror, "ssh", run=run).splitlines()
