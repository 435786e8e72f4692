"""The shell that scripts, hooks and sessions get: its environment and its start-up file."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import shutil
import subprocess
from typing import Any

from anysky.agent import folder
from anysky.agent.environment import host_names
from anysky.agent.folder import SYSTEM_PATH, WORKDIR
from anysky.agent.protocol.link import Refusal
from anysky.agent.protocol.messages import Settings, with_aliases
from anysky.agent.tools import shims

_START_UP_FILE = "bashrc"
_LOGIN_SECONDS = 10
_LOGIN_MARK = b"\0anysky-login\0"
_SESSION_ONLY = re.compile(
    r"(SSH_|(__)?ANYSKY_|XDG_(SESSION|SEAT|VTNR|RUNTIME)|TERM_).*|BASH_ENV|(OLD)?PWD|SHLVL|TERM|PS1"
)
# On a shared host these would lead a task out of its own home. A cache may well be shared.
_OF_THE_USERS_HOME = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
# A script that reaches into ~/miniconda3 expects it to be there, unless it puts it there itself.
_USES_MINICONDA = re.compile(r"^[^#\n]*(~|\$HOME\"?|\$\{HOME\}\"?)/miniconda3/", re.MULTILINE)
_INSTALLS_CONDA = re.compile(
    r"(conda|forge)[\w$(){} .-]{0,200}\.sh\"? +-[bpuf]|(conda3?|forge3?)-\S{0,200}linux", re.I
)

# A task's variables travel under a prefix and are set last, so that no start-up file overrides them.
_START_UP = r"""
[ -z "$__ANYSKY_SCRIPT" ] || exec 2>&1
__anysky_path=$PATH __anysky_start=$PWD
[ ! -r /etc/profile ] || . /etc/profile
IFS=: read -ra __anysky_parts <<<"$PATH"
PATH=$__anysky_path
for __anysky_item in "${__anysky_parts[@]}"; do
  case :$PATH: in *:"$__anysky_item":*) ;; *) PATH=$PATH:$__anysky_item ;; esac
done
for __anysky_item in ~/.bash_profile ~/.bash_login ~/.profile; do
  if [ -r "$__anysky_item" ]; then . "$__anysky_item"; break; fi
done
if [ -r ~/.bashrc ] && ! grep -qs '\.bashrc' "$__anysky_item"; then . ~/.bashrc; fi
if ! declare -F conda >/dev/null; then
  __anysky_path=${CONDA_EXE:-}
  [ -n "$__anysky_path" ] || { hash conda 2>/dev/null && __anysky_path=${BASH_CMDS[conda]}; }
  for __anysky_item in "${__anysky_path%/*/*}" ~/miniconda3 ~/miniforge3 ~/anaconda3 /opt/conda; do
    if [ -n "$__anysky_item" ] && [ -r "$__anysky_item/etc/profile.d/conda.sh" ]; then
      . "$__anysky_item/etc/profile.d/conda.sh"
      break
    fi
  done
fi
if ! declare -F conda >/dev/null && [ -e "$ANYSKY_NODE_FOLDER/shims/last/conda" ]; then
  # Until its first use. Only a function can change this shell's environment.
  conda() {
    case ${1:-} in activate | deactivate) ;; *) command conda "$@"; return ;; esac
    local base
    base=$(command conda info --base) && . "$base/etc/profile.d/conda.sh" && conda "$@"
  }
fi
for __anysky_item in "${!__ANYSKY_ENV_@}"; do
  export "${__anysky_item#__ANYSKY_ENV_}=${!__anysky_item}"
  unset "$__anysky_item"
done
case $PATH in "$ANYSKY_NODE_FOLDER/bin":*) ;; *) PATH=$ANYSKY_NODE_FOLDER/bin:$PATH ;; esac
case :$PATH: in *:"$ANYSKY_NODE_FOLDER/shims/last":*) ;; *) PATH=$PATH:$ANYSKY_NODE_FOLDER/shims/last ;; esac
if [ -n "$__ANYSKY_CONDA" ] && [ ! -e ~/miniconda3 ] && __anysky_item=$(command conda info --base); then
  [ -e ~/miniconda3 ] || ln -sn "$__anysky_item" ~/miniconda3
fi
if [ -n "$__ANYSKY_SCRIPT" ]; then
  cd "$__anysky_start" && : >|"$__ANYSKY_SCRIPT.unbegun"
  set +emH +o history
  unset HISTFILE
  # An interactive shell would ignore SIGTERM and go on to the script's next line.
  trap 'exit 143' TERM
  __anysky_failures=$__ANYSKY_SCRIPT.failures
  trap '{ [ -e "$__anysky_failures" ] || echo "$LINENO" >"$__anysky_failures"; } 2>/dev/null' ERR
  [ -z "$__ANYSKY_STRICT" ] || set -eo pipefail
fi
unset __anysky_start __anysky_path __anysky_parts __anysky_item __ANYSKY_SCRIPT __ANYSKY_STRICT __ANYSKY_CONDA
"""
_WITHOUT_JOB_CONTROL_NOISE = 'exec "$BASH" --norc -i -c "$@" 9>&2 2>/dev/null'
# Start-up files may print and read, which would corrupt scp and rsync.
_VISIT = r"""
exec 2>&9 9>&-
__anysky_words=("${@:2}")
. "$1" </dev/null >/dev/null 2>&1
unset HISTFILE
cd
for __anysky_item in conda mamba module $(compgen -A function __conda; compgen -A function _module); do
  export -f "$__anysky_item" 2>/dev/null || :
done
exec -a bash "$BASH" "${__anysky_words[@]}" || exit 126
"""
# Inside a Slurm job these launchers would use srun, and so miss the task's environment.
_LAUNCH_BY_SSH = {
    **dict.fromkeys(("OMPI_MCA_plm", "OMPI_MCA_ras", "PRTE_MCA_plm", "PRTE_MCA_ras"), "^slurm"),
    **dict.fromkeys(("HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"), "ssh"),
}


class Shell:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._user = _user_entry()
        self.home = home_of(settings)

    def prepare(self) -> None:
        """Blocks while the user's login files run."""
        os.makedirs(os.path.join(self.home, WORKDIR), exist_ok=True)
        folder.write_file(_START_UP_FILE, _START_UP.encode())
        if self._settings["environment"] is None:
            # With a HOME of its own, a task would miss what the user's login files set.
            is_shared = self._settings["shared_host"]
            found = _login_environment() if is_shared else dict(os.environ)
            kept = {
                name: value
                for name, value in found.items()
                if not (_SESSION_ONLY.fullmatch(name) or (is_shared and name in _OF_THE_USERS_HOME))
            }
            folder.write_json(folder.LOGIN, kept)

    def offer_tools(self) -> None:
        with contextlib.suppress(OSError):  # on a full disk, the agent must still start
            shims.write_shims(self._settings, self.home)

    def for_script(
        self, path: str, envs: dict[str, str], environment: dict[str, str] | None, strict: bool
    ) -> dict[str, Any]:
        launch = self._launch(["--rcfile", os.path.abspath(_START_UP_FILE), "-i", path], environment)
        launch["env"].update(_prefixed({"PYTHONUNBUFFERED": "1", **self._cluster_variables(), **envs}))
        launch["env"].update(__ANYSKY_SCRIPT=path, __ANYSKY_STRICT="1" if strict else "")
        launch["env"]["__ANYSKY_CONDA"] = "1" if _expects_miniconda(path) else ""
        launch["env"][folder.RANK_MARK] = os.path.dirname(path)
        launch["warning"] = host_names.warning()
        return {**launch, "cwd": os.path.join(self.home, WORKDIR), "mute_start": True}

    def write_secret(self, target: str, text: str) -> None:
        path = os.path.join(
            self.home, target[2:] if target.startswith("~/") else os.path.join(WORKDIR, target)
        )
        try:
            if os.path.isabs(target) and self._settings["shared_host"]:
                raise PermissionError(0, "on a machine that is shared, its path must start with ~/")
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(text.encode())
        except OSError as error:
            raise Refusal("secret", f"cannot put a secret in {target}: {error.strerror}") from None

    def for_session(self, command: str | None, term: str | None) -> dict[str, Any]:
        if command is not None:
            # As under sshd. What the file prints would corrupt scp and rsync.
            arguments = ["-c", f"[ ! -r ~/.bashrc ] || . ~/.bashrc >/dev/null </dev/null\n{command}"]
        else:
            arguments = ["--rcfile", os.path.abspath(_START_UP_FILE), "-i"] if term else []
        launch = self._launch(arguments, None)
        launch["env"].update(self._cluster_variables(), TERM=term or "dumb")
        return launch

    def for_visit(self, command: str | None, term: str | None, envs: dict[str, str]) -> dict[str, Any]:
        """For `ssh` from another node: a task's environment, in a shell that behaves as under sshd."""
        launch = self.for_session(None, term)
        launch["env"].update(_prefixed({"PYTHONUNBUFFERED": "1", **envs}))
        if command is not None or term is None:
            start_up, words = os.path.abspath(_START_UP_FILE), [] if command is None else ["-c", command]
            launch["argv"][1:] = ["-c", _WITHOUT_JOB_CONTROL_NOISE, "bash", _VISIT, "bash", start_up, *words]
        return launch

    def _cluster_variables(self) -> dict[str, str]:
        settings = self._settings
        variables = with_aliases(settings["variables"])
        if settings["shared_host"]:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(settings["members"][settings["rank"]]["cards"])
        return variables

    def _launch(self, arguments: list[str], environment: dict[str, str] | None) -> dict[str, Any]:
        base = environment or self._settings["environment"] or folder.read_json(folder.LOGIN, {})
        bash = shutil.which("bash", path=SYSTEM_PATH) or shutil.which("bash", path=base.get("PATH"))
        if bash is None:
            raise Refusal("no_bash", "this node has no bash, which tasks need")
        env = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", "USER": self._user, "LOGNAME": self._user, **base}
        # CUDA must number the cards as nvidia-smi does, or a job could get another cluster's.
        env.update(HOME=self.home, SHELL=bash, CUDA_DEVICE_ORDER="PCI_BUS_ID")
        env.update(_LAUNCH_BY_SSH if "SLURM_JOB_ID" in env else {}, PDSH_RCMD_TYPE="ssh")
        env[folder.NODE_MARK] = os.getcwd()
        is_shared = self._settings["shared_host"]
        env["PATH"] = f"{os.path.abspath(folder.PROGRAMS)}:{shims.with_shims(env, is_shared)}"
        if not is_shared:
            env.setdefault("DEBIAN_FRONTEND", "noninteractive")
        return {
            "argv": [bash, *arguments],
            "env": env,
            "cwd": self.home,
            "mounts": {**folder.read_json(folder.MOUNTS, {}), **host_names.mounts()},
            "skeletons": os.path.abspath("skeletons"),
            "mute_start": False,
        }


def home_of(settings: Settings) -> str:
    """An image's user may have no home that it can write to."""
    own = os.path.expanduser("~")
    is_usable = not settings["shared_host"] and own not in ("~", "/") and os.access(own, os.W_OK)
    return own if is_usable else os.path.abspath("home")


def _expects_miniconda(script: str) -> bool:
    with open(script, errors="replace") as file:
        text = file.read()
    return "miniconda3/" in text and bool(_USES_MINICONDA.search(text)) and not _INSTALLS_CONDA.search(text)


def _prefixed(envs: dict[str, str]) -> dict[str, str]:
    return {f"__ANYSKY_ENV_{name}": value for name, value in envs.items()}


def _user_entry() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def _login_environment() -> dict[str, str]:
    """Written to a file, not a pipe, which a daemon started by a login file would hold open."""
    draft = folder.LOGIN + ".raw"
    script = r"printf '\0anysky-login\0'; env -0"
    with open(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600), "w+b") as output:
        os.unlink(draft)
        try:
            subprocess.run(
                ["bash", "-ilc", script],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                cwd=os.path.expanduser("~"),
                timeout=_LOGIN_SECONDS,
                start_new_session=True,
            )
        except (OSError, subprocess.TimeoutExpired):
            return dict(os.environ)
        output.seek(0)
        pairs = [
            os.fsdecode(item).partition("=") for item in output.read().partition(_LOGIN_MARK)[2].split(b"\0")
        ]
    return {name: value for name, equals, value in pairs if equals and name != "_"} or dict(os.environ)
