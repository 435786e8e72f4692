"""Writes the list of packages, with hashes, from which nodes install `az`. Needs uv.

python requirements/azure_cli.py VERSION >src/anysky/agent/tools/azure-cli.txt

It keeps only the hashes of files that the pinned Python can use, since the list travels with the agent.
"""

import subprocess
import sys
import tomllib

from anysky.agent.tools.pins import RELEASES


def locked_packages(version: str, machine: str) -> list[dict]:
    python = RELEASES["python"].version.rpartition(".")[0]
    target = ["--python-version", python, "--python-platform", f"{machine}-manylinux_2_28"]
    command = ["uv", "pip", "compile", "-", "--format", "pylock.toml", *target]
    done = subprocess.run(
        command, input=f"azure-cli=={version}", stdout=subprocess.PIPE, text=True, check=True
    )
    return tomllib.loads(done.stdout)["packages"]


def main(version: str) -> None:
    hashes: dict[str, set[str]] = {}
    for machine in ("x86_64", "aarch64"):
        for package in locked_packages(version, machine):
            sums = hashes.setdefault(f"{package['name']}=={package['version']}", set())
            sums.update(wheel["hashes"]["sha256"] for wheel in package["wheels"])
    for requirement, sums in hashes.items():
        print(requirement, *(f"--hash=sha256:{each}" for each in sorted(sums)))


if __name__ == "__main__":
    main(sys.argv[1])
