"""The small programs on a task's PATH that stand in for tools until their first use.

Those in `last` are found only if the image has nothing of that name. Those in `python` and `apt` come before
the image's programs, and are on the PATH only where these would not do.
"""

from __future__ import annotations

import binascii
import json
import os
import shlex
import shutil
import sys
from typing import Mapping

from anysky.agent import folder
from anysky.agent.protocol.messages import Settings, ToolSettings
from anysky.agent.tools import unattended_apt
from anysky.agent.tools.pins import FROM_PACKAGES, pinned_programs, platform_name

SHIMS = "shims"
SUPPLIED = ".anysky/supplied"  # below the task's home: what a task may change, unlike the store
_PYTHON_NAMES = ("python", "python3", "pip", "pip3")
_BEFORE_THE_IMAGE = {"python": {*_PYTHON_NAMES, "uv"}, "apt": {"apt", "apt-get", "sudo"}}

_SHIM = r"""
name=${0##*/} env=$supplied/python
# Runs the node's own program, if it has come by one. What was tried is marked, since it may lead back here.
own() {
  wanted=$1 rest=$PATH:
  shift
  while [ -n "$rest" ]; do
    found=${rest%%:*}/$wanted rest=${rest#*:}
    case $__ANYSKY_TRIED: in *:"$found":*) continue ;; esac
    if [ -f "$found" ] && [ -x "$found" ] && ! [ "$found" -ef "$shims/shim" ]; then
      export __ANYSKY_TRIED="$__ANYSKY_TRIED:$found"
      exec "$found" "$@"
    fi
  done
}
case $name in
  python | python3 | pip | pip3)
    if ! [ "${0%/*}" -ef "$shims/python" ]; then
      # Only a search of the whole PATH gets past the first shim. uv's wants a Python that is no environment.
      case $0:$PATH: in "$shims"/last/python*:"$shims/python":*)
        [ -x "$env/bin/python" ] || supply python || exit
        exec "$(readlink -f "$env/bin/python")" "$@" ;;
      esac
      own "$name" "$@"
      own "${name%3}3" "$@"
      case $name in pip3) own pip "$@" ;; esac
    fi
    case $name in pip*) set -- -m pip "$@" ;; esac
    [ -x "$env/bin/python" ] || supply python || exit
    case "$1 $2 " in
      '-m pip '* | '-mpip '*) [ -x "$env/bin/pip" ] || supply pip || exit ;;
      '-m venv '*) [ ! -e "$env/lacks-ensurepip" ] || { shift 2; supply venv "$PWD" "$@"; exit; } ;;
    esac
    case $name in pip*) shift 2; exec "$env/bin/pip" "$@" ;; esac
    exec "$env/bin/python" "$@" ;;
  uv)
    # With --system, uv would pass over our environment for a Python that it may not change.
    case "$1:${UV_PYTHON:-$CONDA_PREFIX}:${UV_SYSTEM_PYTHON:+ --system } $* " in pip::*' --system '*)
      case :$PATH: in *:"$shims/python":*)
        [ -x "$env/bin/python" ] || supply python || exit
        export UV_PYTHON="$env/bin/python" ;;
      esac ;;
    esac ;;
  apt | apt-get | sudo)
    case "${0%/*} $name $* " in "$shims/apt"*' apt '* | "$shims/apt"*' apt-get '*)
      [ -e "$apt_settings" ] || supply apt
      [ "$name" = sudo ] && update='sudo -n apt-get' || update=apt-get
      case " $* " in *' install '*)
        for list in "$apt_lists"/*_Packages*; do
          [ -e "$list" ] || (own $update update -qq </dev/null >&2)
        done ;;
      esac ;;
    esac ;;
esac
own "$name" "$@"
[ "$name" != sudo ] || . "$shims/sudo"
[ -f "$ready/$name" ] && . "$ready/$name"
supply program "$name" || exit
. "$ready/$name"
"""

_SUDO = r"""
user= shell=
while [ $# -gt 0 ]; do
  option=$1
  case $option in
    --) shift; break ;;
    --user | -u | -[!-]*u) user=$2; shift ;;
    --user=*) user=${option#*=} ;;
    -u*) user=${option#-u} ;;
    --group | --prompt | -g | -p) shift ;;
    --chdir | -D) cd "$2" || exit; shift ;;
    --login | --shell) shell=1 ;;
    --preserve-env* | --set-home | --non-interactive | --stdin | --validate | --reset-timestamp) ;;
    --* | -*[!EHnSAkKvis]*) echo "sudo: anysky's stand-in does not know $option" >&2; exit 1 ;;
    -*) ;;
    *) break ;;
  esac
  case $option in --login) cd ;; --* | -u*) ;; -*i*) shell=1 && cd ;; -*s*) shell=1 ;; esac
  shift
done
[ $# -gt 0 ] || [ -z "$shell" ] || set -- "${SHELL:-sh}"
[ $# -gt 0 ] || exit 0
case $user in '' | root | '#0') exec env "$@" ;; esac
command -v runuser >/dev/null && exec runuser -u "$user" -- env "$@"
exec su -s /bin/sh -c 'exec env "$@"' -- "$user" sh "$@"
"""

# For `source activate NAME`, which bash looks for on the PATH before it looks in the current folder.
_ACTIVATE = """
if [ -f ./activate ]; then . ./activate; else . "$(command conda info --base)/bin/activate" "$@"; fi
"""


def this_platform() -> str:
    system = os.uname()
    # Debian can have musl beside glibc, but only a musl system has no glibc to report.
    try:
        is_musl = not os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        is_musl = True
    return platform_name(system.sysname, system.machine, is_musl)


def ready_folder(tools: ToolSettings) -> str:
    """Holds a line of shell for each program that has been supplied. New pins start a new one."""
    key = binascii.crc32(json.dumps([tools, sys.argv[0]], sort_keys=True).encode())
    return os.path.abspath(os.path.join(SHIMS, f"ready-{key:08x}"))


def write_shims(settings: Settings, home: str) -> None:
    """Cheap enough for every launch: a few files, and no look at what the node has."""
    shims, ready = os.path.abspath(SHIMS), ready_folder(settings["tools"])
    if os.path.isdir(ready):
        return
    programs = {*pinned_programs(this_platform(), settings["tools"]), *_PYTHON_NAMES}
    if sys.platform == "linux":
        programs.update(FROM_PACKAGES, ["az"], ["sudo"] if os.geteuid() == 0 else [])
    for name, wanted in {"last": programs, **_BEFORE_THE_IMAGE}.items():
        place = os.path.join(shims, name)
        os.makedirs(place, exist_ok=True)
        present = set(os.listdir(place))
        for gone in present - wanted:
            os.unlink(os.path.join(place, gone))
        for new in wanted - present:
            os.symlink("../shim", os.path.join(place, new))
    values = {"shims": shims, "ready": ready, "supplied": os.path.join(home, SUPPLIED)}
    values.update(apt_settings=unattended_apt.SETTINGS, apt_lists=unattended_apt.LISTS)
    head = " ".join(f"{name}={shlex.quote(value)}" for name, value in values.items())
    supply = f'supply() {{ {shlex.join(folder.agent_command("supply", os.getcwd(), home))} "$@"; }}'
    write_script(os.path.join(shims, "shim"), f"#!/bin/sh\n{head}\n{supply}{_SHIM}")
    write_script(os.path.join(shims, "sudo"), _SUDO)
    if "conda" in programs:
        write_script(os.path.join(shims, "last", "activate"), _ACTIVATE)
    os.mkdir(ready)


def write_script(path: str, text: str) -> None:
    draft = f"{path}.{os.urandom(4).hex()}.draft"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755), "wb") as file:
        file.write(os.fsencode(text))
    os.replace(draft, path)


def with_shims(env: Mapping[str, str], shared_host: bool) -> str:
    """The PATH of a task whose environment is otherwise `env`."""
    shims, path, home = os.path.abspath(SHIMS), env["PATH"], env["HOME"]
    python = os.path.join(home, SUPPLIED, "python")
    first = []
    if os.path.exists(python) or not _has_usable_python(env):
        first += [f"{shims}/python", f"{python}/bin"]
    if not shared_host and unattended_apt.needs_care():
        first.append(f"{shims}/apt")
    return ":".join([*first, path, f"{home}/.local/bin", f"{shims}/last"])


def _has_usable_python(env: Mapping[str, str]) -> bool:
    """One that comes with a pip that may install, or an environment that someone has chosen."""
    python = shutil.which("python3", path=env["PATH"])
    if python is None:
        return False
    if os.path.exists(os.path.join(os.path.dirname(python), "..", "pyvenv.cfg")):
        return True
    programs, name = os.path.split(os.path.realpath(python))
    is_managed = os.path.exists(os.path.join(programs, "..", "lib", name, "EXTERNALLY-MANAGED"))
    has_pip = any(shutil.which(pip, path=env["PATH"]) for pip in ("pip", "pip3"))
    return has_pip and (not is_managed or "PIP_BREAK_SYSTEM_PACKAGES" in env)
