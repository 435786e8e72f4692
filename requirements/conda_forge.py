"""Writes the list of conda-forge's files, with hashes, that give nodes curl and its like. Needs micromamba.

python requirements/conda_forge.py >src/anysky/agent/tools/conda-forge.txt

A tool that the channel lacks for a processor is left out, with a warning.
"""

import json
import os
import subprocess
import sys
import tempfile

from anysky.agent.tools.locks import SUBDIRS
from anysky.agent.tools.pins import FROM_PACKAGES

OLDEST_SYSTEM = {"CONDA_OVERRIDE_GLIBC": "2.17", "CONDA_OVERRIDE_LINUX": "3.10"}


def locked_packages(tool: str, subdir: str) -> list[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        command = ["micromamba", "create", "--dry-run", "--json", "-p", f"{scratch}/env"]
        command += ["--platform", subdir, "--override-channels", "-c", "conda-forge", tool]
        done = subprocess.run(command, env=os.environ | OLDEST_SYSTEM, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        print(f"warning: {tool} is not locked for {subdir}", file=sys.stderr)
        return []
    return json.loads(done.stdout)["actions"]["LINK"]


def main() -> None:
    for platform, subdir in SUBDIRS.items():
        users: dict[tuple[str, str], list[str]] = {}
        for tool in FROM_PACKAGES:
            for each in locked_packages(tool, subdir):
                users.setdefault((f"{each['subdir']}/{each['fn']}", each["sha256"]), []).append(tool)
        for (path, sha256), tools in sorted(users.items()):
            print(platform, path, sha256, *tools)


if __name__ == "__main__":
    main()
