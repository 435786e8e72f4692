"""Finds the user's clusters, and runs commands on their login nodes."""

import asyncio
import contextlib
import fnmatch
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from anysky.nodes.ssh_dial import SshTarget
from anysky.nodes.transport import ChildTransport, Process, Transport, Unreachable
from anysky.providers.batching import Memo
from anysky.providers.contract import Account, Context
from anysky.providers.errors import CredentialsError, NotReached, NotSetUp, ProviderError, UnknownOutcome

CONFIG_FILE = "~/.slurm/config"
_MARK = "\nanysky-answer\n"  # start-up files print things too
_COMMAND_SECONDS = 60
_FACTS_SECONDS = 3600
_OLDEST_VERSION = (20, 11)  # the first with `srun --overlap`

# No other variable reaches Slurm's commands: SQUEUE_PARTITION, for one, would make a running job look gone.
_KEPT = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER"),
    *("SBATCH_ACCOUNT", "SBATCH_QOS", "SBATCH_RESERVATION", "SBATCH_TIMELIMIT"),
)
_PROBE = r"""
type -P sbatch >/dev/null || PATH=$PATH_BEFORE_LOGIN:$PATH
type -P sbatch >/dev/null || { echo "there is no sbatch on the PATH of $(id -un)" >&2; exit 1; }
config=$(scontrol show config) || exit
printf '%s\0' "$(id -un)" "$(sbatch --version)" "$(sed -n 's/^ClusterName *= *//p' <<<"$config")" \
  "$(srun --help | grep -c -e --container-image)"
env -0
"""


@dataclass(frozen=True)
class Facts:
    user: str
    cluster_name: str  # Slurm's own
    has_pyxis: bool
    environment: dict[str, str] = field(repr=False)  # of a login shell

    @property
    def who(self) -> str:
        return f"{self.user} on {self.cluster_name}"


class Login:
    """A login node. `alias` is its entry in the config file, or None for this computer."""

    def __init__(self, alias: str | None, transport: Transport) -> None:
        self.alias = alias
        self.transport = transport
        self.memo = Memo()

    async def facts(self) -> Facts:
        return await self.memo.get("facts", _FACTS_SECONDS, self._probe)

    async def name(self) -> str:
        return self.alias or (await self.facts()).cluster_name

    async def clean_start(self) -> list[str]:
        """The words to put before one of Slurm's commands."""
        known = (await self.facts()).environment
        return ["env", "-i", *(f"{name}={known[name]}" for name in _KEPT if name in known)]

    async def run(self, script: str, *arguments: str, changes_something: bool = False) -> str:
        """The output of a bash script that must succeed. Its arguments show in no process list."""
        shell = [*await self.clean_start(), "bash", "--norc", "-s"]
        return await self._run(shell, script, arguments, UnknownOutcome if changes_something else NotReached)

    async def _probe(self) -> Facts:
        shell = ["/bin/sh", "-c", 'PATH_BEFORE_LOGIN="$PATH" exec bash --login -s']
        user, version, name, pyxis, *pairs = (await self._run(shell, _PROBE, (), NotReached)).split("\0")
        if (0,) < tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_VERSION:
            raise CredentialsError(f"it runs {version}, and anysky needs 20.11 or later", scope="region")
        environment = dict(pair.partition("=")[::2] for pair in pairs if pair)
        return Facts(user, name, pyxis != "0", environment)

    async def _run(
        self, shell: list[str], script: str, arguments: Sequence[str], unanswered: type[ProviderError]
    ) -> str:
        say_mark = f"printf %s {shlex.quote(_MARK)}"
        # In braces, so that a script that was cut short on its way does not run at all.
        text = f"{{ set -- {shlex.join(arguments)}\n{say_mark}\n(\n{script}\n) && {say_mark}\n}} </dev/null\n"
        try:
            process = await self.transport.start(shell)
        except Unreachable as error:
            raise (CredentialsError if error.lasting else NotReached)(str(error), scope="region") from error
        with contextlib.closing(process):
            try:
                async with asyncio.timeout(_COMMAND_SECONDS):
                    process.write(text.encode())
                    process.write_eof()
                    output = await process.output.read()
                    _, errors = await process.outcome()
            except TimeoutError:
                raise unanswered(f"the login node did not answer within {_COMMAND_SECONDS} s") from None
            except Exception as error:
                raise unanswered("the connection to the login node broke") from error
        parts = output.decode(errors="replace").split(_MARK)
        if len(parts) < 3:
            raise unanswered(errors.rpartition("\n")[2] or "the connection to the login node broke")
        return _MARK.join(parts[1:-1])


class _OpenSsh:
    """Through a connection that the user has opened with `ssh`, for sites that ask for a second factor."""

    def __init__(self, environment: dict[str, str], config: Path, alias: str) -> None:
        self._here = ChildTransport(environment)
        options = ("BatchMode=yes", "ControlMaster=no", "ConnectTimeout=10", "ClearAllForwardings=yes")
        self._ssh = [
            "ssh",
            "-T",
            "-a",
            "-x",
            "-F",
            str(config),
            *(f"-o{each}" for each in options),
            "--",
            alias,
        ]

    async def start(self, argv: Sequence[str]) -> Process:
        return await self._here.start([*self._ssh, "exec " + shlex.join(argv)])


class Logins:
    def __init__(self, account: Account, context: Context) -> None:
        self._variables = account.variables
        self._may_run_here = account.shares_server
        self._context = context
        self._timeout = account.config.get("provision.ssh_timeout", 10)
        self._home = account.variables.get("HOME") or account.variables.get("USERPROFILE")
        self._path = Path(self._home or os.devnull, CONFIG_FILE.removeprefix("~/"))

    def all(self) -> list[Login]:
        """Those of the config file, in its order. Without any, the cluster that this computer belongs to."""
        if aliases := cluster_aliases(self._config_text()):
            return [self.named(alias) for alias in aliases]
        if self._may_run_here and shutil.which("sbatch", path=self._variables.get("PATH", os.defpath)):
            return [self.named(None)]
        raise NotSetUp(
            f"{CONFIG_FILE} names no login node, and there is no sbatch on this computer",
            "Add a `Host` entry for one there, as in an SSH config, and run `anysky check slurm`.",
        )

    def named(self, alias: str | None) -> Login:
        own = {name: value for name, value in self._variables.items() if name in _KEPT}
        if alias is None:
            return self._kept(tuple(sorted(own.items())), Login(None, ChildTransport(own)))
        text = self._config_text()
        if alias not in cluster_aliases(text):
            hint = "Put its entry back."
            raise CredentialsError(f"{alias} is no longer in {CONFIG_FILE}", hint, scope="region")
        agent = self._variables.get("SSH_AUTH_SOCK")
        if _has_control_path(text, alias):
            ssh = _OpenSsh(own | ({"SSH_AUTH_SOCK": agent} if agent else {}), self._path, alias)
            return self._kept((self._path, alias, text, agent), Login(alias, ssh))
        target = SshTarget(
            host=alias,
            config_file=str(self._path),
            config_version=text,
            home=self._home,
            agent_socket=agent,
            timeout=self._timeout,
        )
        return self._kept(target, Login(alias, self._context.ssh.transport(target)))

    def _kept(self, key: object, new: Login) -> Login:
        login: Login = self._context.cache.setdefault(("slurm login", key), new)
        return login

    def _config_text(self) -> str:
        try:
            return self._path.read_text(encoding="utf-8-sig", errors="replace")
        except (FileNotFoundError, NotADirectoryError):
            return ""
        except OSError as error:
            raise CredentialsError(f"cannot read {CONFIG_FILE}: {error.strerror}") from error


def cluster_aliases(config_text: str) -> list[str]:
    """The first name of each `Host` line, without patterns and the hosts that are only jumped through."""

    def values(keyword: str) -> list[str]:
        found = re.findall(rf"(?im)^[ \t]*{keyword}[ \t=]+([^#\r\n]+)", config_text)
        return [value.replace('"', "").strip() for value in found]

    jumps = {
        hop.strip().rpartition("@")[2].partition(":")[0]
        for way in values("ProxyJump")
        for hop in way.split(",")
    }
    plain = ([name for name in line.split() if not re.search(r"[*?!]", name)] for line in values("Host"))
    return list(dict.fromkeys(names[0] for names in plain if names and jumps.isdisjoint(names)))


def _has_control_path(config_text: str, alias: str) -> bool:
    for block in re.split(r"(?im)^[ \t]*Host[ \t=]+", f"Host *\n{config_text}")[1:]:
        patterns = block.partition("\n")[0].split()
        found = re.search(r"(?im)^[ \t]*ControlPath[ \t=]+(\S+)", block)
        if found and any(fnmatch.fnmatchcase(alias, pattern) for pattern in patterns):
            return found[1].lower() != "none"
    return False
