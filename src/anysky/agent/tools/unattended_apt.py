"""Makes apt ask no questions at its first use, on a node of ours where nothing has yet, such as a pod."""

from __future__ import annotations

import os
import shutil
import subprocess

SETTINGS = "/etc/apt/apt.conf.d/99anysky"
LISTS = "/var/lib/apt/lists"


def as_root() -> list[str] | None:
    """What goes before a command to run it as root, if anything might."""
    if os.geteuid() == 0:
        return []
    sudo = shutil.which("sudo", path="/usr/bin:/bin")
    return [sudo, "-n"] if sudo else None


def needs_care() -> bool:
    """Images are built with the package lists removed, and scripts written for VMs do not fetch them."""
    if not os.access(LISTS, os.R_OK) or as_root() is None:
        return False
    return not (os.path.exists(SETTINGS) and any("_Packages" in name for name in os.listdir(LISTS)))


def set_up(script: str) -> None:
    """If this fails, apt runs as the image has set it up."""
    command = [*(as_root() or []), "/bin/sh", "-c", f"umask 022; {script}"]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
