"""What Slurm says of our jobs, and what they wrote in their folders. One `squeue` answers many askers."""

import asyncio
import posixpath
from dataclasses import dataclass, field

from anysky.providers.batching import Batcher
from anysky.providers.errors import NotReached
from anysky.providers.slurm.logins import Login
from anysky.providers.slurm.placement import FOLDERS

_GAP_SECONDS = 0.25
_SLOWEST_QUEUE_POLL_SECONDS = 30
_ENDED_STATES = frozenset(
    "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT".split()  # noqa: SIM905
)
_COLUMNS = ("JobID", "State", "SubmitTime", "StartTime", "EndTime", "PreemptTime", "Reason", "WorkDir")

_JOBS = f"""
jobs=$(SLURM_TIME_FORMAT=%s squeue --user="$(id -u)" --all --states=all --noheader \\
  --Format='{",".join(f"{name}:0|" for name in _COLUMNS)}') || exit
grep -F '{FOLDERS}' <<<"$jobs" | sed 's/^/job:/'
"""
# Only a listing of the parent tells a folder that is gone from a file system that is away.
_FOLDERS = r"""
echo "now:$(date +%s)"
for folder; do
  [ ! -d "${folder%/*}-logs/${folder##*/}" ] || printf 'kept:%s\n' "${folder%/*}-logs/${folder##*/}"
  if cd "$folder" 2>/dev/null; then
    printf 'folder:%s\n' "$folder"
    grep -Has '' marks/*
    [ -e slurm.log ] || continue
    { grep -a -m1 'DUE TO' slurm.log; tail -n 20 slurm.log; echo; } | cut -c-400 | sed 's/^/log:/'
  else
    ls "${folder%/.anysky/slurm/*}/" >/dev/null || exit
  fi
done
"""
_SILENT_HOSTS = "sinfo --all --noheader --Node --format='%N %T'"


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    submitted_at: float | None
    started_at: float | None  # while it is pending, Slurm's guess
    ends_at: float | None
    preempted_at: float | None
    reason: str
    folder: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED_STATES


@dataclass(frozen=True)
class Folder:
    marks: dict[str, str] = field(default_factory=dict)  # such as `0.up`, as job.sh writes them
    log: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Sight:
    now: float  # by the login node's clock
    job: Job | None
    folder: Folder | None
    kept_logs: str | None = None  # where the job, as it ended, put logs that the server may lack


@dataclass
class _Listing:
    now: float = 0
    jobs: dict[str, Job] = field(default_factory=dict)  # by the group's name
    folders: dict[str, Folder] = field(default_factory=dict)
    kept_logs: dict[str, str] = field(default_factory=dict)  # by the group's name


class Lister:
    def __init__(self, login: Login) -> None:
        self._login = login
        self._with_jobs = Batcher(self._read_all, most=200, gap=_GAP_SECONDS)
        self._folders_only = Batcher(self._read_folders, most=200, gap=_GAP_SECONDS)
        self._last_seen: dict[str, Job] = {}
        self._queued: dict[str, tuple[float, Job]] = {}  # with the time until which that is believed

    async def look(self, folder: str) -> Sight:
        """A job that was queued and has left no mark is taken to be queued still, the longer the older."""
        name = posixpath.basename(folder)
        until, job = self._queued.get(name, (0, None))
        if job and asyncio.get_running_loop().time() < until:
            listing = await self._folders_only.get(folder)
            if (found := listing.folders.get(folder)) and not found.log:
                return Sight(listing.now, job, found)
        return await self.look_afresh(folder)

    async def look_afresh(self, folder: str) -> Sight:
        listing, name = await self._with_jobs.get(folder), posixpath.basename(folder)
        found = listing.folders.get(folder)
        return Sight(listing.now, listing.jobs.get(name), found, listing.kept_logs.get(name))

    async def job_id(self, folder: str) -> str:
        job = self._last_seen.get(posixpath.basename(folder)) or (await self.look_afresh(folder)).job
        if job is None or job.has_ended:
            raise NotReached("its Slurm job has ended")
        return job.id

    async def jobs(self) -> list[Job]:
        return list((await self._read_all([])).jobs.values())

    async def cancel(self, job: Job) -> None:
        self._queued.pop(posixpath.basename(job.folder), None)
        await self._login.run(
            'touch "$2/marks/unwanted" 2>/dev/null; scancel --quiet "$1"', job.id, job.folder
        )

    async def silent_hosts(self) -> set[str]:
        """Those on which Slurm cannot vouch that an ended job's processes are gone. `~` is powered off."""
        rows = (line.split() for line in (await self._login.run(_SILENT_HOSTS)).splitlines())
        return {
            host
            for host, state in (row for row in rows if len(row) == 2)
            if "~" not in state and ("*" in state or state.startswith(("down", "unknown", "inval")))
        }

    async def mark_ended(self, folder: str, ranks: list[int]) -> None:
        """For nodes that were killed too soon to say so. Else losing their host later would raise doubt."""
        script = 'cd "$1/marks" && for rank in "${@:2}"; do echo yes >"$rank.ended"; done; true'
        await self._login.run(script, folder, *map(str, ranks))

    async def keep_logs(self, folder: str) -> str | None:
        """For a job that has ended. Returns where its logs now are, if it left any."""
        script = '[ ! -e "$1/job.sh" ] || /bin/bash "$1/job.sh" keep "$1"'
        return (await self._login.run(script, folder)).strip() or None

    async def _read_all(self, folders: list[str]) -> _Listing:
        listing = _parse(await self._login.run(_JOBS + _FOLDERS, *folders))
        asked_at = asyncio.get_running_loop().time()
        self._last_seen = listing.jobs
        self._queued = {
            name: (asked_at + min((listing.now - job.submitted_at) / 4, _SLOWEST_QUEUE_POLL_SECONDS), job)
            for name, job in listing.jobs.items()
            if job.state == "PENDING" and job.submitted_at
        }
        return listing

    async def _read_folders(self, folders: list[str]) -> _Listing:
        return _parse(await self._login.run(_FOLDERS, *folders))


def _parse(text: str) -> _Listing:
    listing, folder = _Listing(), Folder()
    for line in text.split("\n"):
        kind, _, rest = line.partition(":")
        if kind == "job":
            job = _job(rest)
            name = job.folder.rpartition(FOLDERS)[2]
            # A task that submits jobs of its own does so from a folder further down.
            if "/" not in name and (name not in listing.jobs or listing.jobs[name].has_ended):
                listing.jobs[name] = job
        elif kind == "now":
            if (now := _moment(rest)) is None:
                raise NotReached(f"date printed a time that anysky cannot read: {rest[:200]}")
            listing.now = now
        elif kind == "folder":
            folder = listing.folders[rest] = Folder()
        elif kind == "kept":
            listing.kept_logs[posixpath.basename(rest)] = rest
        elif kind == "log":
            folder.log.append(rest)
        elif kind.startswith("marks/"):
            folder.marks.setdefault(kind.removeprefix("marks/"), rest)
    return listing


def _moment(text: str) -> float | None:
    text = text.strip()
    return float(text) if text.isdecimal() and len(text) < 19 else None


def _job(line: str) -> Job:
    fields = [each.strip() for each in line.removesuffix("|").split("|", len(_COLUMNS) - 1)]
    if len(fields) != len(_COLUMNS) or not fields[0][:1].isdigit():
        raise NotReached(f"squeue printed a line that anysky cannot read: {line[:200]}")
    submitted, started, ends, preempted = map(_moment, fields[2:6])
    reason = "" if fields[6] == "None" else fields[6]
    return Job(fields[0], fields[1], submitted, started, ends, preempted, reason, fields[7])
