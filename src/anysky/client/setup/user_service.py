"""Makes this computer's server a service of its user: with systemd on Linux, and launchd on macOS."""

import os
import plistlib
import re
import subprocess
import sys
from pathlib import Path

from anysky.api.protocol import ALREADY_RUNNING, SERVER_LOG
from anysky.client.transport import local_server
from anysky.errors import AnyskyError, NotSupportedError
from anysky.home import ensure_home

_UNIT, _LABEL = "anysky.service", "dev.anysky.server"


def install() -> Path:
    file = _file()
    file.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as output:
        output.write(launchd_agent() if sys.platform == "darwin" else systemd_unit().encode())
    try:
        if sys.platform == "darwin":
            _run("launchctl", "bootout", f"gui/{os.getuid()}/{_LABEL}", may_fail=True)
            _run("launchctl", "bootstrap", f"gui/{os.getuid()}", str(file))
        else:
            for words in (["daemon-reload"], ["enable", _UNIT], ["restart", _UNIT]):
                _run("systemctl", "--user", *words)
    except AnyskyError:
        file.unlink()
        raise
    return file


def uninstall() -> bool:
    if not (file := _file()).exists():
        return False
    if sys.platform == "darwin":
        _run("launchctl", "bootout", f"gui/{os.getuid()}/{_LABEL}", may_fail=True)
    else:
        _run("systemctl", "--user", "disable", "--now", _UNIT)
    file.unlink()
    return True


def systemd_unit() -> str:
    variables = "".join(
        f"Environment={_quoted(f'{name}={value}')}\n" for name, value in _environment().items()
    )
    command = " ".join(_quoted(word.replace("$", "$$")) for word in local_server.command("--stay"))
    return f"""[Unit]
Description=anysky's server

[Service]
ExecStart={command}
{variables}Restart=on-failure
RestartSec=5
RestartForceExitStatus={ALREADY_RUNNING}
# The gateway, and tasks on `local`, outlive the server.
KillMode=process
StandardError=append:{str(ensure_home() / SERVER_LOG).replace("%", "%%")}

[Install]
WantedBy=default.target
"""


def launchd_agent() -> bytes:
    return plistlib.dumps(
        {
            "Label": _LABEL,
            "ProgramArguments": local_server.command("--stay"),
            "EnvironmentVariables": _environment(),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "AbandonProcessGroup": True,
            "StandardErrorPath": str(ensure_home() / SERVER_LOG),
        }
    )


def _environment() -> dict[str, str]:
    """A service manager shows it to anyone who asks, so it has no credentials."""
    plain = local_server.plain_environment()
    return {name: value for name, value in plain.items() if "@" not in value and value.isprintable()}


def _file() -> Path:
    if sys.platform == "darwin":
        return Path("~/Library/LaunchAgents", f"{_LABEL}.plist").expanduser()
    if sys.platform != "linux":
        raise NotSupportedError("A user service can be made only on Linux and macOS.")
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "systemd", "user", _UNIT).expanduser()


def _quoted(word: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", word).replace("%", "%%") + '"'


def _run(*command: str, may_fail: bool = False) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        hint = "`anysky api start` runs a server that stays until this computer restarts."
        raise NotSupportedError(f"This computer has no {command[0]}.", hint) from None
    if done.returncode and not may_fail:
        raise AnyskyError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
