"""Checks out a git `workdir` on the client, so that git's credentials never leave this computer."""

import contextlib
import hashlib
import os
import re
import shlex
import shutil
import stat
import subprocess
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from anysky.client.files.ignore import git_environment
from anysky.errors import GitError
from anysky.spec.task import GitSource

_KEEP_REPLACED_SECONDS = 3600
_MOST_PACKS = 50  # each update adds one; past this, a fresh clone is smaller
_SETTINGS = (
    "core.autocrlf=false",  # the files are for Linux
    "core.eol=lf",
    "core.fsmonitor=",
    f"core.hooksPath={os.devnull}",
    "core.logAllRefUpdates=false",
    "credential.interactive=false",
    "fetch.unpackLimit=1",  # one new pack per update, and no old file rewritten
    "gc.auto=0",
    "maintenance.auto=false",
    "init.templateDir=",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=60",
)
_CREDENTIAL_HELPER = (
    '!f() { printf "username=%s\\npassword=%s\\n" "$ANYSKY_GIT_USER" "$ANYSKY_GIT_PASSWORD"; }; f'
)


def checkout(source: GitSource, cache_dir: Path) -> Path:
    """A folder with `source` as it is now.

    Each commit gets a folder that never changes, since another command may still be uploading the last one.
    """
    git = _Git(source.url)
    key = hashlib.sha256(os.fsencode(f"{git.url}\n{source.ref or ''}")).hexdigest()[:24]
    folder = cache_dir.absolute() / "git" / key
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            earlier = sorted(folder.glob("at-*"), key=lambda path: path.stat().st_mtime_ns)
            remote_ref, object_id = _resolve(git, source.ref, folder)
            current = folder / f"at-{object_id[:16]}"
            if not current.exists():
                draft = folder / "draft"
                _remove(draft)
                _start_from(git, earlier[-1] if earlier else None, draft)
                current = folder / f"at-{_fetch(git, remote_ref, object_id, draft)[:16]}"
                if not current.exists():
                    draft.rename(current)
            os.utime(current)
            for path in earlier:
                if path.stat().st_mtime < time.time() - _KEEP_REPLACED_SECONDS:
                    _remove(folder / "draft")
                    _remove(path.rename(folder / "draft"))  # so that none is ever seen half removed
    except OSError as error:
        raise GitError(
            f"Cannot check out {git.url} in {folder}: {error.strerror or error}.",
            "Free some space there, or remove that folder.",
        ) from error
    return current


class _Git:
    """Runs git for one remote, with its credentials in the environment and nowhere else."""

    def __init__(self, url: str) -> None:
        self._environment = git_environment() | {
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_ASKPASS": "",
            "GCM_INTERACTIVE": "never",
            "LC_ALL": "C",
        }
        self._settings = list(_SETTINGS)
        self._secret = ""
        self.url = os.path.abspath(url) if os.path.exists(url) else url
        if not url or not url.isprintable():
            raise GitError("The workdir's url is empty or holds a control character.", "Correct it.")
        if url.lower().startswith(("http://", "https://")):
            self._use_token(url)
        else:
            self._use_ssh_key()

    def _use_token(self, url: str) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            raise GitError("The workdir's url has a malformed host.", "Correct it.") from None
        host = parts.netloc.rpartition("@")[2]
        self.url = parts._replace(netloc=host).geturl()
        token = os.environ.get("GIT_TOKEN", "").strip() if parts.scheme == "https" else ""
        user, password = unquote(parts.username or ""), unquote(parts.password or "") or token
        self._secret = password or user  # a lone user name is often a token
        if not (user + password).isprintable():
            raise GitError(f"The token for {self.url} holds a control character.", "Copy it again.")
        if self._secret:
            default_user = "x-token-auth" if host == "bitbucket.org" else "x-access-token"
            self._environment |= {"ANYSKY_GIT_USER": user or default_user, "ANYSKY_GIT_PASSWORD": password}
            # Only for this host, and in place of the user's helpers, which would store the token.
            helper = f"credential.{parts.scheme}://{host}.helper"
            self._settings += [f"{helper}=", f"{helper}={_CREDENTIAL_HELPER}"]

    def _use_ssh_key(self) -> None:
        key = os.path.expanduser(os.environ.get("GIT_SSH_KEY_PATH", ""))
        if key and not os.path.isfile(key):
            raise GitError(
                "GIT_SSH_KEY_PATH names no file.", "Set it to the path of a private key, or unset it."
            )
        if "GIT_SSH" in os.environ and not key:
            return  # another client, which may not take OpenSSH's options
        command = os.environ.get("GIT_SSH_COMMAND") or self.run(
            None, "config", "--global", "--includes", "--default=ssh", "core.sshCommand"
        )
        options = ["-o", "BatchMode=yes", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=20"]
        if key:
            options += ["-o", "IdentitiesOnly=yes", "-i", os.path.abspath(key)]
        self._environment["GIT_SSH_COMMAND"] = f"{command} {shlex.join(options)}"

    def run(self, folder: Path | None, *arguments: str) -> str:
        command = ["git", *(word for setting in self._settings for word in ("-c", setting)), *arguments]
        # A repository around the cache must not lend its settings.
        ceiling = {"GIT_CEILING_DIRECTORIES": str(folder.parent)} if folder else {}
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                env=self._environment | ceiling,
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
        except FileNotFoundError:
            raise GitError(
                f"The workdir {self.url} needs git, which is not installed.",
                "Install git, or give a local folder as the workdir.",
            ) from None
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().partition("\n\n")[0]
            if self._secret:
                cause = cause.replace(self._secret, "***")
            raise GitError(f"Cannot check out {self.url}: {cause}", _hint(cause))
        return os.fsdecode(done.stdout).strip()


def _hint(cause: str) -> str:
    if "Host key verification failed" in cause:
        return "Connect to that host once with ssh, to check and accept its key."
    return "Check the url and ref. A private repository needs GIT_TOKEN (https) or GIT_SSH_KEY_PATH (ssh)."


def _resolve(git: _Git, ref: str | None, folder: Path) -> tuple[str | None, str]:
    """The remote's full name for `ref`, if it is no commit id, and the object that it stands for."""
    if ref and re.fullmatch(r"[0-9a-fA-F]{40}", ref):
        return None, ref.lower()
    if ref and not ref.isprintable():
        raise GitError(f"The workdir's ref {ref!r} holds a control character.", "Correct it.")
    names = [f"refs/heads/{ref}", f"refs/tags/{ref}", f"refs/{ref}"] if ref and ref != "HEAD" else ["HEAD"]
    if ref and ref.startswith("refs/"):
        names.insert(0, ref)
    listing = git.run(folder, "ls-remote", "--symref", "--", git.url, *names)
    objects = {name: found for found, name in re.findall(r"(?m)^([0-9a-f]+)\t(.+)$", listing)}
    aliases = {name: target for target, name in re.findall(r"(?m)^ref: (.+)\t(.+)$", listing)}
    for name in names:
        if name in objects:
            return aliases.get(name, name), objects[name]
    if ref and re.fullmatch(r"[0-9a-fA-F]{4,64}", ref):
        return None, ref.lower()
    raise GitError(
        f"{git.url} has no branch, tag or commit named {ref!r}."
        if ref
        else f"{git.url} has no default branch.",
        f"Set the workdir's ref to one that `git ls-remote {git.url}` lists.",
    )


def _start_from(git: _Git, earlier: Path | None, draft: Path) -> None:
    """Keeping the earlier objects makes both the fetch and the upload small."""
    if (
        earlier
        and (earlier / ".git").is_dir()
        and len([*earlier.glob(".git/objects/pack/*.pack")]) < _MOST_PACKS
    ):
        shutil.copytree(earlier / ".git", draft / ".git", symlinks=True)
        with contextlib.suppress(GitError):
            git.run(draft, "cat-file", "-e", "HEAD^{tree}")
            return
        _remove(draft)
    draft.mkdir()
    git.run(draft, "init", "--quiet")
    git.run(draft, "remote", "add", "--", "origin", git.url)


def _fetch(git: _Git, remote_ref: str | None, object_id: str, draft: Path) -> str:
    """Check out in `draft`. Returns the object found: after a push meanwhile, not `object_id`."""
    branch = remote_ref[len("refs/heads/") :] if remote_ref and remote_ref.startswith("refs/heads/") else None
    fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
    if remote_ref:
        tracking = branch or remote_ref == "HEAD"
        local = f"refs/remotes/origin/{branch or 'HEAD'}" if tracking else remote_ref
        wanted = everything = [f"+{remote_ref}:{local}"]
    else:
        local, wanted = object_id, [object_id]
        everything = ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"]
    try:
        git.run(draft, *fetch, "--depth=1", "--", "origin", *wanted)
    except GitError:  # a shortened id, or a server that cannot do it
        git.run(draft, *fetch, "--", "origin", *everything)
    try:
        found, commit = git.run(draft, "rev-parse", local, f"{local}^{{commit}}").split()
    except GitError:
        raise GitError(
            f"{git.url} has no branch, tag or commit named {remote_ref or object_id!r}.",
            "Push that commit, or correct the workdir's ref.",
        ) from None
    if branch:
        git.run(draft, "symbolic-ref", "HEAD", f"refs/heads/{branch}")
        git.run(draft, "config", f"branch.{branch}.remote", "origin")
        git.run(draft, "config", f"branch.{branch}.merge", f"refs/heads/{branch}")
    git.run(draft, "update-ref", *(() if branch else ("--no-deref",)), "HEAD", commit)
    git.run(draft, "read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD")
    if (draft / ".gitmodules").exists():
        update = ("submodule", "--quiet", "update", "--init", "--recursive", "--force", "--checkout")
        git.run(draft, "submodule", "--quiet", "sync", "--recursive")
        try:
            git.run(draft, *update, "--depth=1")
        except GitError:
            git.run(draft, *update)
    (draft / ".git" / "FETCH_HEAD").unlink(missing_ok=True)
    return found if remote_ref else object_id


def _remove(folder: Path) -> None:
    if os.name == "nt":  # git's packs are read-only, which stops removal there
        for path in folder.rglob("pack-*"):
            path.chmod(stat.S_IWRITE)
    if folder.exists():
        shutil.rmtree(folder)
