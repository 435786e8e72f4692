"""Says whether this Python can run the agent, and if so adds bytecode for it to the zipapp.

Python caches nothing that it imports from a zip, so every start would otherwise compile it all again.
"""

from __future__ import annotations

import importlib.util
import marshal
import os
import sys
import zipfile

_OLDEST_PYTHON = (3, 8)
# Only a tool's first use, ssh or Ray runs these, and no launch should wait for them to compile.
_SELDOM_RUN = (
    "anysky.agent.tools.supply",
    "anysky.agent.tools.archives",
    "anysky.agent.tools.download",
    "anysky.agent.tools.locks",
    "anysky.agent.tools.packages",
    "anysky.agent.tools.python",
    "anysky.agent.tools.store",
    "anysky.agent.ssh.guest",
    "anysky.agent.ssh.scp_command",
    "anysky.agent.ssh.ssh_command",
    "anysky.agent.jobs.ray_cluster",
    "anysky.agent.ssh.scp_protocol",
    "anysky.agent.ssh.sftp",
    "anysky.agent.ssh.caller",
)
_UNCHECKED_HASH = (1).to_bytes(4, "little") + bytes(8)  # PEP 552


def main() -> int:
    if sys.version_info < _OLDEST_PYTHON or importlib.util.find_spec("_ssl") is None:
        return 1
    with zipfile.ZipFile(sys.argv[0], "a") as bundle:
        for name in bundle.namelist():
            if not name.endswith(".py") or name[:-3].replace("/", ".") in _SELDOM_RUN:
                continue
            code = compile(bundle.read(name), name, "exec")
            bundle.writestr(name + "c", importlib.util.MAGIC_NUMBER + _UNCHECKED_HASH + marshal.dumps(code))
    print(os.path.realpath(sys.executable))
    return 0
