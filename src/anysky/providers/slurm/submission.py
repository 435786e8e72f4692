"""Submits a group's batch job, at most once, and removes what it leaves."""

import re
import shlex
from importlib.resources import files

import msgspec
from msgspec import Struct

from anysky.nodes.holder import holder_arguments
from anysky.providers.containers import registry_logins
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest, NoCapacity, NotReached, ProviderError, UnknownOutcome
from anysky.providers.slurm.logins import Login
from anysky.providers.slurm.placement import Container, JobPlan

LABEL_FILE = "group.json"

# Making the folder is the lock: whoever finds it made only reads the answer that sbatch gave then.
# It then waits a moment for the nodes, by watching files, which costs Slurm's controller nothing.
_SUBMIT = r"""
folder=$1 count=$2 mask=$(umask)
shift 2
umask 077
if trouble=$(mkdir -p "${folder%/*}" 2>&1 && mkdir "$folder" 2>&1); then
  cd "$folder" && mkdir marks || { echo "1 cannot write in $folder"; exit 0; }
  while [ "$1" != -- ]; do
    [[ $1 != */* ]] || mkdir -p "${1%/*}"
    printf %s "$2" >"$1" || { echo "1 cannot write in $folder"; exit 0; }
    shift 2
  done
  shift
  answer=$(umask "$mask" && sbatch "$@" job.sh batch "$folder" 2>&1)
  echo "$? $answer" >marks/.sbatch && mv marks/.sbatch marks/sbatch
elif ! cd "$folder" 2>/dev/null; then
  echo "1 $trouble"
  exit 0
fi
cat marks/sbatch 2>/dev/null || { echo 'sbatch has not answered yet' >&2; exit 1; }
read -r status _ <marks/sbatch
shopt -s nullglob
for ((tries = 0; status == 0 && tries < 80; tries++)); do
  up=(marks/*.up) ended=(marks/*.ended)
  ((${#up[@]} < count && ${#ended[@]} == 0)) || break
  sleep 0.05
done
"""

# A large folder on a network file system takes more than one call.
_REMOVE = r"""
for try in first second; do
  timeout 20 rm -rf --one-file-system "$1" 2>/dev/null
  [ $? != 124 ] || { echo unfinished; exit 0; }
  [ -e "$1" ] || exit 0
  timeout 10 find "$1" -xdev -type d ! -perm -u+rwx -exec chmod u+rwx {} \; 2>/dev/null
done
exit 0
"""

_NEVER_SENT = re.compile(r"Unable to contact slurm controller \(connect failure\)")
# The controller may have queued the job before the connection failed.
_NOT_ANSWERED = re.compile(
    r"timed out|Zero Bytes|Unable to contact|Connection reset|Broken pipe|Transport endpoint|"
    r"Unexpected message|(receive|send|Communication \w+) failure|Header lengths",
    re.IGNORECASE,
)
_TOO_MANY_JOBS = re.compile(r"MaxSubmit|temporarily unavailable|MaxJobCount", re.IGNORECASE)
_HINTS = {
    "account": "Set `slurm.sbatch_options.account` to one that may use the partition.",
    "qos": "Check `slurm.sbatch_options.qos`.",
    "time limit": "Set `slurm.sbatch_options.time` within the partition's limit.",
    "option": "Check `slurm.sbatch_options` against `man sbatch`.",
}


class Label(Struct, frozen=True):
    """In the group's folder, for whoever finds the job without a record of it."""

    cluster_name: str
    owner: str
    count: int
    partition: str | None
    accelerators: dict[str, int | float] | None
    plan: JobPlan


async def submit(login: Login, group: GroupSpec, plan: JobPlan) -> None:
    contents = [part for pair in _files(group, plan).items() for part in pair]
    arguments = (plan.folder, str(group.count), *contents, "--", *plan.arguments)
    status, _, answer = (await login.run(_SUBMIT, *arguments, changes_something=True)).partition(" ")
    if status != "0":
        raise refusal(int(status), answer)


async def remove_folder(login: Login, plan: JobPlan) -> bool:
    """False if there is more to do. What cannot be removed at all stays."""
    return not await login.run(_REMOVE, plan.folder)


def refusal(status: int, answer: str) -> ProviderError:
    lines = [
        re.sub(r"^sbatch: (error: )?(Batch job submission failed: )?", "", x) for x in answer.split("\n")
    ]
    cause = "; ".join(line.strip() for line in lines if line.strip() and "sbatch --help" not in line)
    if _NEVER_SENT.search(cause):
        return NotReached(cause)
    if _NOT_ANSWERED.search(cause) or not cause or 128 < status < 255:
        return UnknownOutcome(cause or "sbatch ended without a word")
    if _TOO_MANY_JOBS.search(cause):
        return NoCapacity(cause, scope="offer")
    hint = next((hint for word, hint in _HINTS.items() if word in cause.lower()), None)
    return BadRequest(f"the job was not submitted: {cause}", hint, scope="offer")


def _files(group: GroupSpec, plan: JobPlan) -> dict[str, str]:
    label = Label(
        group.cluster_name, group.owner, group.count, group.offer.zone, group.offer.accelerators, plan
    )
    holder = holder_arguments("FOLDER", gives_up=bool(group.autostop and group.autostop.down))
    words = ['"$1"' if word == "FOLDER" else shlex.quote(word) for word in holder]
    contents = {
        LABEL_FILE: msgspec.json.encode(label).decode(),
        "job.sh": files(__package__).joinpath("job.sh").read_text(),
        "holder.sh": f"exec /bin/bash {' '.join(words)}\n",
    }
    if plan.tmpdir:
        contents["tmpdir"] = plan.tmpdir
    if container := plan.container:
        contents |= {"image": container.image, "mounts": "".join(f"{each}\n" for each in container.mounts)}
        if container.uses_pyxis:
            contents["pyxis"] = group.name
        contents |= registry_files(group, container)
    return contents


def registry_files(group: GroupSpec, container: Container) -> dict[str, str]:
    if (login := registry_logins.login_of(group)) is None:
        return {}
    server, username, password = login["server"], login["username"], login["password"]
    if not container.uses_pyxis:
        # Apptainer gives its login to whichever registry the image is on.
        is_meant = registry_logins.registry_of(container.image.removeprefix("docker://")) == server
        return {"registry/username": username, "registry/password": password} if is_meant else {}
    is_hub = server == registry_logins.HUB
    hosts = ("auth.docker.io", "registry-1.docker.io") if is_hub else (server.partition(":")[0],)
    lines = (f"machine {each} login {username} password {password}\n" for each in hosts)
    return {"registry/.credentials": "".join(lines)}
