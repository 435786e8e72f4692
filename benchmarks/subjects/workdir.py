"""`exec --workdir DIR CLUSTER true` with 10,000 files of 2 kB in 200 folders, already on the node, taking
turns with `rsync -a` and `ssh HOST true` to the same machine."""

import shlex
import time

from anysky.client.files.digest_cache import SETTLE_NS
from benchmarks.measuring import median_seconds, run
from benchmarks.report import Row
from benchmarks.tools import CLUSTER, plain_ssh
from tests.beds.vms import Vms

FILES = 10_000
COUNT = "echo files=$(find . -name '*.py' | wc -l)"


def measure(ours, peer):
    host = ours.ensure_cluster()
    folder = make_folder(ours.scratch / "workdir")
    ours("exec", "--workdir", folder, CLUSTER, COUNT, expect=f"files={FILES}\n")
    rsync_and_ssh(host, folder, f"cd copy && {COUNT}", expect=f"files={FILES}\n")
    ours_took, bare_took = median_seconds(
        lambda: ours("exec", "--workdir", folder, CLUSTER, "true").seconds,
        lambda: rsync_and_ssh(host, folder, "true"),
        runs=ours.RUNS,
    )
    ours("exec", "--workdir", folder, CLUSTER, COUNT, expect=f"files={FILES}\n")
    yield Row(
        "`exec` with an unchanged 10,000-file workdir", ours_took, bare_took, "`rsync -a`, `ssh`", within=1.5
    )


def make_folder(folder):
    for number in range(FILES):
        path = folder / f"package{number // 50}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"# {number:17}\n" * 100)
    time.sleep(SETTLE_NS / 1e9)  # files this new are read again each time
    return folder


def rsync_and_ssh(host, folder, command, expect=""):
    shell = shlex.join(["ssh", "-F", str(Vms.ssh_config)])
    copy = run(["rsync", "-a", "-e", shell, f"{folder}/", f"{host.address}:copy/"])
    return copy.seconds + plain_ssh(host, command, expect=expect).seconds
