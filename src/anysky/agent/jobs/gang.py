"""Runs one phase of a job on its nodes: all ranks start together, and one failure stops the rest.

Starting a rank is idempotent, so after a restart or a broken link the head simply asks again.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import math

from anysky.agent.changes import Changes, spawn
from anysky.agent.jobs import layout
from anysky.agent.jobs.job import Job
from anysky.agent.jobs.joblog import LineWriter
from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.agent.protocol.messages import RankOrder, Unsaved, Verdict, describe_unsaved, with_aliases
from anysky.agent.protocol.peers import Peer

# The first byte of each message on a rank's stream.
OUTPUT, VERDICT = b"o", b"v"
SAVING = b"s"  # after the verdict: how many files are still on their way to buckets
UNSAVED = b"u"  # the last one: those that did not get there
# A job that is being stopped waits no longer than this for a silent node. Its cards stay taken.
_STOP_PATIENCE_SECONDS = 5


class Gang:
    def __init__(self, job: Job, peers: list[Peer], changes: Changes) -> None:
        self._job = job
        self._phase = job.phase or "run"
        self._places = job.places
        self._peers = [peers[node] for node, _ in self._places]
        self._changes = changes
        self._is_replica = job.order.get("port") is not None
        self._name = f"job-{job.id}-{self._phase}"
        self._verdicts: dict[int, Verdict] = {}
        self._ended: set[int] = set()  # their scripts, though they may still be saving
        self._saving: dict[int, int] = {}
        self._unsaved: list[Unsaved] = []

    async def run(self) -> None:
        """Returns once no rank can be running any more, which may be well after the job has ended."""
        ranks = [spawn(self._follow(rank)) for rank in range(len(self._peers))]
        stopper = spawn(self._stop_when_doomed())
        while not self._job.has_ended and not self._is_decided():
            await self._changes.wait(1)
        if not self._job.has_ended:
            self._conclude()
        await asyncio.wait(ranks)
        if self._job.doom is None:
            stopper.cancel()
        await asyncio.wait([stopper])
        if self._job.has_ended:
            self._job.update(phase=None, places=[])
        # A rank's folder is the proof that it ran, for a head that restarts with an older record.
        for peer in self._peers if self._job.is_stored else ():
            await _call_quietly(peer.link, "forget_rank", name=self._name)

    def _is_decided(self) -> bool:
        job = self._job
        self._heed_notices()
        open_ranks = [rank for rank in range(len(self._peers)) if rank not in self._verdicts]
        silent = [rank for rank in open_ranks if self._peers[rank].silent_seconds > 1]
        saving = sum(self._saving.get(rank, 0) for rank in open_ranks)
        if silent:
            job.wait_for(f"waiting: {self._peers[silent[0]].describe_silence()}")
        else:
            job.wait_for(f"waiting for writes to reach their buckets ({saving} to go)" if saving else None)
        for rank in silent:
            if self._peers[rank].silent_seconds > job.order["lost_node_timeout"]:
                timeout = job.order["lost_node_timeout"]
                silence = self._peers[rank].describe_silence()
                self._fail(rank, f"was given up after {timeout:g} s of silence ({silence})", is_lost=True)
        patience = _STOP_PATIENCE_SECONDS if job.doom else math.inf
        return all(self._peers[rank].silent_seconds > patience for rank in open_ranks)

    def _heed_notices(self, has_failed: bool = False) -> None:
        """A job whose scripts had all ended before the notice keeps its own verdict. A replica runs on."""
        if self._is_replica and not has_failed:
            return
        for peer in self._peers if len(self._ended) < len(self._peers) else ():
            if peer.notice is not None and peer.preemption is not None:
                grace = peer.notice["grace"]
                self._job.condemn("FAILED_DRIVER", peer.preemption, interruption="preempted", grace=grace)

    def _conclude(self) -> None:
        job, doom = self._job, self._job.doom
        details = [verdict["detail"] for verdict in self._verdicts.values() if verdict["detail"]]
        note = f"in `{self._phase}`, {details[0]}" if details else None
        unsaved = describe_unsaved(self._unsaved)
        if len(self._verdicts) < len(self._peers):
            job.update(may_linger=True)
        if doom is not None:
            job.end(doom["status"], "; ".join(filter(None, (doom["reason"], unsaved))), doom["exit_code"])
        elif unsaved:
            status = "FAILED_SETUP" if self._phase == "setup" else "FAILED"
            job.end(status, f"`{self._phase}` succeeded, but {unsaved}", 0)
        elif self._phase == "setup" and job.order["run"]:
            job.finish_setup(note)
        else:
            job.end("SUCCEEDED", note, 0)

    async def _follow(self, rank: int) -> None:
        peer = self._peers[rank]
        while not peer.lost:
            link = peer.link
            if link is None or link.failure is not None:
                await self._changes.wait()
                continue
            try:
                return self._settle(rank, await self._stream_rank(rank, link))
            except LinkBroken:
                continue
            except Refusal as refusal:
                await _call_quietly(link, "stop_rank", name=self._name, grace=0)
                return self._settle(
                    rank, {"outcome": "unstartable", "exit_code": None, "detail": str(refusal)}
                )
        return self._settle(rank, {"outcome": "vanished", "exit_code": None, "detail": peer.lost})

    async def _stream_rank(self, rank: int, link: Link) -> Verdict:
        job, source = self._job, f"{self._phase}-{rank}"
        label = "setup" if self._phase == "setup" else self._peers[rank].member["name"]
        prefix = f"({label}, rank={rank}) ".encode() if len(self._peers) > 1 else b""
        writer = LineWriter(job.log, source, prefix)
        order, offset = self._order(rank), job.log.offset(source)
        verdict: Verdict | None = None
        try:
            stop = {"stop": self._must_stop(rank), "grace": self._job.grace_seconds}
            with link.open("run_rank", name=self._name, order=order, offset=offset, **stop) as stream:
                async for message in stream:
                    kind, content = message[:1], message[1:]
                    if kind == OUTPUT and not job.has_ended:
                        writer.write(content)
                    elif kind == VERDICT:
                        if not job.has_ended:
                            writer.flush()
                        verdict = json.loads(content)
                        self._judge(rank, json.loads(content))  # the others stop now, not once it has saved
                    elif kind == SAVING:
                        self._saving[rank] = int(content)
                    elif kind == UNSAVED and verdict is not None:
                        self._unsaved += json.loads(content)
                        return verdict
        finally:
            writer.discard()
        raise LinkBroken("a rank's stream ended without a verdict")

    def _cards(self, rank: int) -> dict[str, float]:
        return self._peers[rank].member["cards"] if self._phase == "setup" else self._places[rank][1]

    def _order(self, rank: int) -> RankOrder:
        order, count = self._job.order, len(self._peers)
        addresses = "\n".join(peer.member["address"] for peer in self._peers)
        cards = self._cards(rank)
        own = {"NODE_RANK": str(rank), "NODE_IPS": addresses, "NUM_GPUS_PER_NODE": str(len(cards))}
        if self._phase == "setup":
            script, envs = order["setup"], {}
            own = {f"SETUP_{name}": value for name, value in own.items()}
        else:
            script, envs = order["run"], {"CUDA_VISIBLE_DEVICES": ",".join(cards)}
            own["INTERNAL_JOB_ID"] = str(order["id"])
        port = {"ANYSKY_PORT": str(order["port"])} if self._is_replica else {}
        shared = {**order["envs"], **with_aliases({**own, "NUM_NODES": str(count)}), **port}
        places = ((node, self._cards(each)) for each, (node, _) in enumerate(self._places))
        return {
            "script": script or "",
            "envs": {**envs, **shared, layout.VARIABLE: layout.describe(self._phase, shared, places)},
            "environment": order["environment"],
            "strict": order["strict"],
            "time_limit": self._job.time_left,
            "drains": self._is_replica,
            "secret_files": order.get("secret_files") or {},
        }

    def _settle(self, rank: int, verdict: Verdict) -> None:
        self._judge(rank, verdict)
        self._verdicts[rank] = verdict
        self._changes.announce()

    def _judge(self, rank: int, verdict: Verdict) -> None:
        outcome, code = verdict["outcome"], verdict["exit_code"]
        if (outcome, code) != ("exited", 0):
            self._heed_notices(has_failed=True)
        self._ended.add(rank)
        if outcome == "warned":
            cause = f"{self._peers[rank].member['name']} is preempted"
            self._job.condemn("FAILED_DRIVER", cause, interruption="preempted")
        elif outcome == "timed_out":
            limit = self._job.order["max_duration"]
            self._job.condemn("FAILED", f"timed out: the job reached its max_duration of {limit:g} s")
        elif outcome == "exited":
            if code != 0:
                cause = f" ({verdict['detail']})" if verdict["detail"] else ""
                self._fail(rank, f"exited with code {code}{cause}", exit_code=code)
        else:
            causes = {
                "stopped": "was stopped on its node",
                "unstartable": f"could not be started: {verdict['detail']}",
                "lost": "ended with its outcome unknown: its node restarted, or its runner was killed",
                "vanished": f"was lost: its node is {verdict['detail']}",
            }
            self._fail(rank, causes[outcome], status="FAILED_DRIVER", is_lost=outcome != "unstartable")

    def _fail(
        self,
        rank: int,
        what: str,
        exit_code: int | None = None,
        status: str | None = None,
        is_lost: bool = False,
    ) -> None:
        who = f"`{self._phase}`"
        if len(self._peers) > 1:
            who += f" on rank {rank} ({self._peers[rank].member['name']})"
        status = status or ("FAILED_SETUP" if self._phase == "setup" else "FAILED")
        spare = None if exit_code is None else rank
        self._job.condemn(status, f"{who} {what}", exit_code, spare, "lost" if is_lost else None)

    def _must_stop(self, rank: int) -> bool:
        return self._job.doom is not None and self._job.doom["spare"] != rank

    async def _stop_when_doomed(self) -> None:
        """A node that is out of reach now is told when its rank's stream is opened again."""
        await self._changes.until(lambda: self._job.doom)
        links = [peer.link for rank, peer in enumerate(self._peers) if self._must_stop(rank)]
        stop = {"name": self._name, "grace": self._job.grace_seconds}
        await asyncio.gather(*(_call_quietly(link, "stop_rank", **stop) for link in links))


async def _call_quietly(link: Link | None, method: str, **arguments: object) -> None:
    if link is not None:
        with contextlib.suppress(LinkBroken, Refusal):
            await link.call(method, **arguments)
