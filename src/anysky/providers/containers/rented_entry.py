"""The main process of a rented container: it lets the server in, holds the node, and ends the billing.

Clouds limit a command's length and disagree on its quoting, so the script travels in variables, and the
command that unpacks it has no quote or `$`.
"""

import base64
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import asyncssh

from anysky.agent.tools import root_scripts
from anysky.nodes.containers import CONTAINER_FOLDER
from anysky.nodes.holder import ATTACH_SECONDS, TOLD_TO_END, holder_arguments
from anysky.nodes.transport import Process, Transport

_OWN = "/etc/anysky"
_DOOR = f"{_OWN}/door"
# While this file is there, a node that could stop deletes itself instead. Each boot removes it.
DELETES = f"{_OWN}/deletes"
_VARIABLE = "ANYSKY_ENTRY_"
_VARIABLE_CHARS = 1000
_FOREVER = 10**9
_RETRY_SECONDS = 30
_NODE_FOLDER = '"$1"'  # the argument of `hold`

# A reply of 200 can hold an error, so every way is tried. One that works ends this process too.
_CALL = """
call() {
  printf 'header = "Authorization: Bearer %s"\\n' "$_key" |
    curl -fsS -m 30 -o /dev/null -K - -X "$1" "$2" ${3:+-H 'Content-Type: application/json' -d "$3"}
}
"""

_INSTALL = f"""
supply() (
  PATH=$PATH:{root_scripts.PACKAGED_PATH} lacking=
  command -v sshd || lacking=openssh-server
  command -v bash || lacking="$lacking bash"
  command -v curl || lacking="$lacking curl ca-certificates"
  [ -n "$lacking" ] || exit 0
  export DEBIAN_FRONTEND=noninteractive
  if command -v apt-get; then apt-get update; apt-get install -y --no-install-recommends $lacking
  elif command -v apk; then apk add $lacking
  elif command -v zypper; then zypper -n install $lacking
  else "$(command -v dnf || command -v microdnf || echo yum)" install -y $lacking
  fi
  command -v sshd && command -v bash
) >/dev/null
give_up() {{
  echo "anysky: $1" >&2
  while :; do stop; pause {_RETRY_SECONDS}; done
}}
finish() {{ "$@" & _child=$!; wait $_child; }}
pause() {{ finish sleep "$1"; }}
trap 'kill $_child; wait $_child; exit {TOLD_TO_END}' TERM INT

if [ "$(id -u)" != 0 ]; then
  sudo -n true && exec sudo -n -E -H env "PATH=$PATH" /bin/sh "$0"
  give_up 'the user of this image is not root, and has no sudo'
fi
{root_scripts.UNATTENDED_APT}
supply || {{ pause 3; supply; }} || give_up 'this image lacks sshd or bash, and they cannot be installed'
"""

# Nothing of the image's own SSH settings applies, so no password or key that it ships lets anyone in.
_LET_IN = f"""
mkdir -p /run/sshd {_OWN} && chmod 700 {_OWN} && rm -f {DELETES}
(
  umask 077 && cd {_OWN}
  printf %s "$_host_key" >host_key
  echo "$_login_key" >login_key
  printf '%s\\n' 'HostKey {_OWN}/host_key' 'AuthorizedKeysFile {_OWN}/login_key' 'AllowUsers root' \\
    'PermitRootLogin yes' 'AuthenticationMethods publickey' 'StrictModes no' 'PidFile none' >sshd_config
)
# sshd takes no key for a locked account.
if grep -qs '^root:!' /etc/shadow; then sed -i 's/^root:![^:]*/root:*/' /etc/shadow; fi
listen() {{ rm -f {_DOOR} && mkfifo {_DOOR} && exec 3<>{_DOOR}; }}
listen
_sshd=$(PATH={root_scripts.PACKAGED_PATH}:$PATH; command -v sshd)
while :; do "$_sshd" -D -e -f {_OWN}/sshd_config; sleep 1; done 3<&- &
"""

# A container learns its node's id from the server, which knocks. If the billing could not be ended, a knock
# brings the agent back, to tell the server that it is done.
_HOLD = f"""
while :; do
  if finish bash -c 'read -r -t "$0" -u 3 id && echo "$id" >{_OWN}/id' "$_patience"; then
    rm -f {_DOOR} && exec 3<&-
    until hold "{CONTAINER_FOLDER}/nodes/$(cat {_OWN}/id)"; do pause 1; done
    listen
  fi
  supply
  if [ -z "$_keeps_disk" ] || [ -e {DELETES} ] || [ ! -e {_OWN}/id ]; then delete; fi
  stop
  _patience={_RETRY_SECONDS}
done
"""

_KNOCK = f'if [ -p {_DOOR} ]; then echo "$0" 1<>{_DOOR}; fi; exec "$@"'


@dataclass(frozen=True)
class OwnKey:
    """A key that the cloud gives each container, for that container alone.

    The ways are shell commands. `call METHOD URL [JSON]` sends the key that `variable` holds.
    """

    variable: str
    ways_to_stop: Sequence[str]
    ways_to_delete: Sequence[str]


@dataclass(frozen=True)
class Entry:
    command: str  # for `/bin/sh -c`
    variables: dict[str, str]
    host_key: str


def new_entry(*, login_key: str, own_key: OwnKey | None, gives_up: bool, keeps_disk: bool) -> Entry:
    """With `gives_up`, it ends its billing if no server comes in time. `keeps_disk`: it can be stopped."""
    host_key = asyncssh.generate_private_key("ssh-ed25519")
    values = {
        "login_key": login_key,
        "host_key": host_key.export_private_key().decode(),
        "patience": str(ATTACH_SECONDS if gives_up else _FOREVER),
        "keeps_disk": "yes" if keeps_disk else "",
    }
    words = holder_arguments(_NODE_FOLDER, gives_up=gives_up)
    holder = " ".join(word if word == _NODE_FOLDER else shlex.quote(word) for word in words)
    script = "\n".join(
        (
            f"umask 022; unset $(env | grep -o '^{_VARIABLE}[0-9]*')",
            # Its names start with `_`, so that none changes a variable of the image.
            *(f"_{name}={shlex.quote(value)}" for name, value in values.items()),
            f"hold() {{ finish bash {holder}; }}",
            _ways(own_key),
            _CALL + _INSTALL + _LET_IN + _HOLD,
        )
    ).encode()
    packed = base64.b64encode(script + b"\n" * (-len(script) % 3)).decode()  # so that it has no `=`
    pieces = [packed[start : start + _VARIABLE_CHARS] for start in range(0, len(packed), _VARIABLE_CHARS)]
    variables = {f"{_VARIABLE}{number}": piece for number, piece in enumerate(pieces)}
    file = "/tmp/.anysky-entry"
    command = f"umask 077; printenv {' '.join(variables)} | base64 -d >{file} && exec /bin/sh {file}"
    return Entry(command, variables, host_key.export_public_key().decode().strip())


def _ways(own_key: OwnKey | None) -> str:
    if own_key is None:
        return "stop() { :; }; delete() { :; }"
    stop, delete = "; ".join(own_key.ways_to_stop), "; ".join(own_key.ways_to_delete)
    return f"_key=${own_key.variable}\nstop() {{ {stop}; }}\ndelete() {{ {delete}; }}"


class Knocking:
    """A transport that first tells the container's main process that the server has come, and for whom."""

    def __init__(self, transport: Transport, node_id: str) -> None:
        self._transport = transport
        self._node_id = node_id

    async def start(self, argv: Sequence[str]) -> Process:
        return await self._transport.start(["/bin/sh", "-c", _KNOCK, self._node_id, *argv])
