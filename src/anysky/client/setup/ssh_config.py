"""Makes `ssh CLUSTER` work: a generated SSH config, and one line in the user's own that includes it."""

import contextlib
import glob
import os
import re
import sys
from pathlib import Path

from anysky.api.protocol import SSH_INCLUDE_MARK
from anysky.api.records import SshAccess
from anysky.client.transport.connection import get, path
from anysky.errors import AnyskyError
from anysky.home import home_path
from anysky.spec.pools import load_node_pools
from anysky.whole_files import write_whole

_INCLUDE = re.compile(rf'{re.escape(SSH_INCLUDE_MARK)}\r?\nInclude "(.*)"\r?\n')
# In an Include they would be a pattern, or make ssh refuse the user's whole config.
_UNQUOTABLE = re.compile(r'["\\\r\n*?[]|\$\{')
_INCLUDE_LINE = re.compile(r"^[ \t]*include[ \t=]+(.*)$", re.IGNORECASE | re.MULTILINE)
_HOST_LINE = re.compile(r"^[ \t]*host[ \t=]+(.*)$", re.IGNORECASE | re.MULTILINE)


def refresh() -> dict[str, str]:
    """Brings the config up to date. Returns, for each cluster that `ssh` will not reach, why."""
    access = get(path("ssh-access"), SshAccess)
    own_file, user_file = home_path() / "ssh" / "config", Path(os.path.expanduser("~/.ssh/config"))
    if not access.clusters and not own_file.exists():
        return {}
    if odd := _UNQUOTABLE.search(own_file.as_posix()):
        return dict.fromkeys(access.clusters, f"ssh cannot read a path with {odd[0]!r}, as ANYSKY_HOME has")
    try:
        user_text = user_file.read_bytes().decode(errors="surrogateescape") if user_file.exists() else ""
        taken = _own_hosts(_INCLUDE.sub("", user_text), user_file.parent) if access.clusters else set()
        nodes = [node for name, count in access.clusters.items() for node in _node_names(name, count)]
        free = [node for node in dict.fromkeys(nodes) if node not in taken]
        _write(own_file.with_name("known_hosts"), f"anysky {access.host_key}\n")
        _write(own_file, "".join(_entry(node, own_file.parent) for node in free))
        if free:
            _write(user_file.resolve(), _including(user_text, own_file))
    except OSError as error:
        return dict.fromkeys(access.clusters, f"cannot write {error.filename}: {error.strerror}")
    return {name: "one of your own hosts has that name" for name in access.clusters if name in taken}


def _own_hosts(config: str, folder: Path) -> set[str]:
    """Those in the user's SSH config, in the files that it includes, and in their node pools."""
    patterns = [
        os.path.expanduser(word.strip('"')) for line in _INCLUDE_LINE.findall(config) for word in line.split()
    ]
    files = [Path(each) for pattern in patterns for each in glob.glob(str(folder / pattern))]
    texts = [config, *(file.read_text(errors="replace") for file in files if file.is_file())]
    names = {name for text in texts for line in _HOST_LINE.findall(text) for name in line.split()}
    with contextlib.suppress(AnyskyError):
        names.update(host.address for pool in load_node_pools().values() for host in pool.hosts)
    return names


def _node_names(cluster: str, num_nodes: int) -> list[str]:
    return [cluster, *(f"{cluster}-worker{rank}" for rank in range(1, num_nodes))]


def _entry(name: str, folder: Path) -> str:
    proxy = " ".join(map(_quoted, (sys.executable, "-P", "-m", "anysky", "ssh-proxy", str(folder.parent))))
    known_hosts = (folder / "known_hosts").as_posix().replace("%", "%%")
    return (
        f"Host {name}\n  ProxyCommand {proxy} {name}\n  HostKeyAlias anysky\n  StrictHostKeyChecking yes\n"
        f'  UserKnownHostsFile "{known_hosts}"\n  UpdateHostKeys no\n  CheckHostIP no\n\n'
    )


def _quoted(word: str) -> str:
    import shlex

    return (shlex.quote(word) if os.name == "posix" else f'"{word}"').replace("%", "%%")


def _including(text: str, own_file: Path) -> str:
    """First in the file, since an Include below a Host line applies only to that host."""
    kept = _INCLUDE.sub(lambda found: found[0] if os.path.exists(found[1]) else "", text)
    if own_file.as_posix() in _INCLUDE.findall(kept):
        return kept
    return f'{SSH_INCLUDE_MARK}\nInclude "{own_file.as_posix()}"\n{kept}'


def _write(file: Path, text: str) -> None:
    content = text.encode(errors="surrogateescape")
    if file.exists() and file.read_bytes() == content:
        return
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_whole(file, content, 0o600)
