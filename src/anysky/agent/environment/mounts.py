"""Shows a cluster's files at absolute paths on a shared host, in a mount namespace that only its task sees.

A path that exists is covered. For one that does not, its nearest existing parent is replaced by a
skeleton in the node's folder, which has the host's entries mounted into it and room for ours. Nothing
is created on the host either way.
"""

from __future__ import annotations

import ctypes
import os

from anysky.agent.folder import READ_ONLY

_READ_ONLY = 0x1
_REMOUNT = 0x20
_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_BIND = 0x1000
_MOVE = 0x2000
_RECURSIVE = 0x4000
_UNBINDABLE = 0x20000
_PRIVATE = 0x40000
_SLAVE = 0x80000
_DETACH = 2

_libc = ctypes.CDLL(None, use_errno=True)


def enter(mounts: dict[str, str], skeletons: str) -> None:
    """`mounts` maps each absolute path to the file or folder that holds its content."""
    _unshare()
    targets = {os.path.realpath(path): source for path, source in mounts.items()}
    parents = {_nearest_existing(path) for path in targets if not os.path.exists(path)}
    for parent in sorted(parents, key=len, reverse=True):
        skeleton = os.path.join(skeletons, parent.replace("%", "%25").replace("/", "%2F"))
        _replace_with_skeleton(parent, skeleton)
    for path, given in sorted(targets.items()):
        source = given[len(READ_ONLY) :] if given.startswith(READ_ONLY) else given
        _make_mount_point(path, os.path.isdir(source))
        _mount(source, path, _BIND | _RECURSIVE)
        if source != given:
            # A user namespace may not drop these, and statvfs numbers them as mount does.
            locked = os.statvfs(path).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
            _mount("none", path, _REMOUNT | _BIND | _READ_ONLY | locked)


def refusal() -> str | None:
    """Why this host allows no private mounts, or None if it does."""
    child = os.fork()
    if child == 0:
        try:
            _unshare()
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1] == 0:
        return None
    return "this host does not let its user make a private mount namespace"


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(_CLONE_NEWNS) != 0:
        _check(_libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS), "make a mount namespace")
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("none", "/", _SLAVE | _RECURSIVE)


def _nearest_existing(path: str) -> str:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path


def _replace_with_skeleton(parent: str, skeleton: str) -> None:
    os.makedirs(skeleton, exist_ok=True)
    # Unbindable, or mounting the folder that holds the skeleton would copy the skeleton into itself.
    _mount(skeleton, skeleton, _BIND)
    _mount("none", skeleton, _UNBINDABLE)
    for entry in list(os.scandir(parent)):
        _mirror(entry, os.path.join(skeleton, entry.name))
    _mount("none", skeleton, _PRIVATE)
    if parent != "/":
        _mount(skeleton, parent, _MOVE)
        return
    os.chdir(skeleton)
    _check(_libc.pivot_root(b".", b"."), "change the root")
    _check(_libc.umount2(b".", _DETACH), "leave the old root")
    os.chdir("/")


def _mirror(entry: os.DirEntry[str], place: str) -> None:
    try:
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), place)
        else:
            _make_mount_point(place, entry.is_dir())
            _mount(entry.path, place, _BIND | _RECURSIVE)
    except (FileExistsError, FileNotFoundError, NotADirectoryError, PermissionError):
        return  # mirrored before, gone meanwhile, or not ours to see


def _make_mount_point(path: str, is_folder: bool) -> None:
    os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
    if not os.path.lexists(path):
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def _mount(source: str, target: str, flags: int) -> None:
    result = _libc.mount(os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(flags), None)
    _check(result, f"mount {target}")


def _check(result: int, action: str) -> None:
    if result != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot {action}: {os.strerror(number)}")
