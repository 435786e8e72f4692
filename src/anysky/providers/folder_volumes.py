"""Volumes that are folders, on a machine that anysky did not create."""

import asyncio
import contextlib
import posixpath
import re
import shlex
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from anysky.nodes.transport import Output, Transport, Unreachable
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest, NotReached, ProviderError, UnknownOutcome
from anysky.providers.volumes import PlacedVolume, SeenVolume, Terms, VolumeOrder, Volumes, take_only
from anysky.spec.storage import VolumeSpec
from anysky.spec.volumes import Sharing, Source

_CALL_SECONDS = 60
_DELETE_SECONDS = 3600
_MARK = "anysky-answer:"  # start-up files print things too

_RESOLVE = 'case $1 in "~" | "~/"*) set -- "$HOME${1#?}" ;; esac; answer "$1"'
# Only its owner can enter the outer folder. In a container, the task's user is another in each image.
_CREATE = 'umask 077; mkdir -p "$1" && chmod 777 "$1" && answer made'
# A folder whose parent is missing may be on a file system that is not mounted just now.
_LOOK = """
if [ -d "$1" ]; then answer there
elif [ -x "$2" ] && ls "$2" >/dev/null; then answer absent
else echo "$2 is missing or closed" >&2; fi
"""
_PREPARE = 'cd "$1" && shift && umask "$1" && shift && mkdir -p "$@" && answer made'
_DELETE = """
[ -d "$1" ] || { answer deleted; exit; }
real=$(cd "$1" && pwd -P) || exit
if mount | grep -F -e " on $real/" -e " on $real " >/dev/null; then
  echo "something is mounted in $1" >&2; exit
fi
find "$1" -type d ! -perm -700 -exec chmod u+rwx {} ';' 2>/dev/null
{ rm -rf "$1" || sudo -n rm -rf "$1" 2>/dev/null; } && answer deleted
"""


class FolderHost(NamedTuple):
    key: dict[str, Any]  # for `transport_to`
    usual_parent: str
    region: str | None = None
    name: str | None = None  # if only nodes on this very host see its folders


class Folders(Volumes):
    """Each is `anysky-NAME/data` in its parent, and nothing outside `anysky-NAME` is ever deleted."""

    types = ("folder",)
    honours_token = True
    sharing: ClassVar[Sharing] = "any"
    host_keys: ClassVar[tuple[str, ...]] = ()  # of `config`, for `host_for`

    @abstractmethod
    async def host_for(self, order: VolumeOrder, group: GroupSpec | None) -> FolderHost: ...

    @abstractmethod
    async def transport_to(self, key: dict[str, Any]) -> Transport: ...

    def terms(self, spec: VolumeSpec, lasts: bool) -> Terms:
        take_only(spec, "host_path", *self.host_keys)
        path = spec.config.get("host_path")
        if path is None and spec.use_existing:
            raise BadRequest("it needs the folder's path", "Give it as `config.host_path`.", scope="account")
        if path is not None and not re.match("/|~(/|$)", path):
            raise BadRequest("`config.host_path` must start with / or ~/", scope="account")
        unused = {"size": spec.size and not spec.use_existing, "labels": spec.labels}
        return Terms(
            self.sharing, notes=[f"`{key}` has no effect on a folder." for key in unused if unused[key]]
        )

    async def place(self, order: VolumeOrder, group: GroupSpec | None) -> PlacedVolume:
        host = await self.host_for(order, group)
        given = order.spec.config.get("host_path")
        path = posixpath.normpath(await self._run(host.key, _RESOLVE, given or host.usual_parent))
        if given and await self._run(host.key, _LOOK, path, "/") == "absent":
            raise BadRequest(f"there is no folder {path}" + (f" on {host.name}" if host.name else ""))
        outer = path if order.spec.use_existing else f"{path}/anysky-{order.name}"
        folder = path if order.spec.use_existing else f"{outer}/data"
        # The usual parent is ours, and goes when its user clears out anysky's files.
        parent = posixpath.dirname(outer) if given else "/"
        return PlacedVolume(
            source=Source("folder", folder),
            sharing=self.sharing,
            placement={"key": host.key, "folder": folder, "outer": outer, "parent": parent},
            region=host.region,
            host=host.name,
        )

    async def create(self, order: VolumeOrder) -> SeenVolume:
        placed = order.placement
        await self._run(placed["key"], _CREATE, placed["folder"], silence=UnknownOutcome)
        return SeenVolume(id=placed["folder"], state="ready")

    async def look(self, order: VolumeOrder) -> SeenVolume | None:
        placed = order.placement
        answer = await self._run(placed["key"], _LOOK, placed["folder"], placed["parent"])
        return SeenVolume(id=placed["folder"], state="ready") if answer == "there" else None

    async def delete(self, order: VolumeOrder) -> None:
        placed = order.placement
        assert posixpath.basename(placed["outer"]) == f"anysky-{order.name}"
        await self._run(
            placed["key"], _DELETE, placed["outer"], silence=UnknownOutcome, seconds=_DELETE_SECONDS
        )

    async def prepare(self, order: VolumeOrder, sub_paths: Sequence[str]) -> None:
        placed, mask = order.placement, "022" if order.spec.use_existing else "000"
        await self._run(placed["key"], _PREPARE, placed["folder"], mask, *(f"./{each}" for each in sub_paths))

    async def _run(
        self,
        key: dict[str, Any],
        script: str,
        *arguments: str,
        silence: type[ProviderError] = NotReached,
        seconds: float = _CALL_SECONDS,
    ) -> str:
        """What the script answers. If it does not, its last complaint is the cause."""
        prelude = f"answer() {{ printf '\\n{_MARK}%s\\n' \"$1\"; }}\nset -- {shlex.join(arguments)}"
        try:
            async with asyncio.timeout(seconds):
                transport = await self.transport_to(key)
                with contextlib.closing(await transport.start(["/bin/sh", "-s"])) as process:
                    process.write(f"{prelude}\n(\n{script}\n) </dev/null\n".encode())
                    process.write_eof()
                    output = await _all_of(process.output)
                    code, errors = await process.outcome()
        except TimeoutError:
            raise silence(f"its host did not answer within {seconds:g} s") from None
        except Unreachable as error:
            raise silence(str(error)) from error
        _, has_answered, answer = output.decode(errors="replace").rpartition(f"\n{_MARK}")
        if has_answered:
            return answer.partition("\n")[0]
        if code is None:
            raise silence("the connection to its host broke")
        raise BadRequest(errors.rpartition("\n")[2] or f"a command failed with status {code}", scope="offer")


async def _all_of(output: Output) -> bytes:
    try:
        return await output.read()
    except Exception as error:  # each transport has errors of its own
        raise Unreachable("the connection to its host broke") from error
