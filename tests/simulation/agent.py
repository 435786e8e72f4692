"""A model of the agent. It speaks the real protocol to servers, and reaches its peers directly."""

import asyncio

from anysky.agent.changes import Changes
from anysky.agent.ending.release import CLOCK_TOLERANCE_SECONDS, HEAD_START_SECONDS, SERVER_PATIENCE_SECONDS
from anysky.agent.head import AWAITED_JOB_SECONDS
from anysky.agent.protocol.commands import check_command
from anysky.agent.protocol.link import Refusal
from tests.simulation.jobs import Queue


class Agent:
    """One for a machine's whole life, since nearly all that it knows is on the disk."""

    def __init__(self, stage, machine):
        self._stage, self._machine = stage, machine
        self._changes = Changes()
        self._links = []
        self._tasks = []
        self._alarms = {}
        self._warned = set()
        self._is_reacting = False
        self._idle_since = self._awaited_until = 0.0
        self._was_busy = False
        self._server_is_ahead = 0.0
        self.is_running = False
        self.epoch = 0
        self.settings = None
        self.release = None
        self.notice = None  # when the machine will be taken back
        self.queue = Queue(stage, machine, self.react)
        commands = (self.configure, self.sync, self.show_volume, self.submit, self.cancel, self.acknowledge)
        self._handlers = {
            **{command.__name__: self._fenced(command.__name__, command) for command in commands},
            "release": self._fenced("release", self.release_node),
            "end_ranks": self._fenced("end_ranks", self.end_ranks),
            "hello": self.hello,
            "reports": self.send_reports,
            "log": self.send_log,
        }

    @property
    def members(self):
        """The machines that hold the ranks, as far as this node has been told."""
        siblings = self._machine.siblings
        by_rank = {each.rank: each for each in reversed(siblings)}
        told = {member["address"] for member in self.settings["members"]}
        by_rank |= {each.rank: each for each in siblings if each.internal_address in told}
        return [by_rank[rank] for rank in sorted(by_rank)]

    def hears(self, peer):
        is_apart = peer.is_isolated or self._machine.is_isolated
        return peer is self._machine or (peer.state == "running" and not is_apart)

    def attach(self, end):
        if self._machine.state != "running":
            return
        link = self._stage.link_kind(end.output, end, self._handlers)
        self._links.append(link)
        self._spawn(self._hold(link))
        self.run()

    def run(self):
        if not self.is_running:
            self.is_running = True
            if self.release is not None:
                self._spawn(self._wind_down(self.release))
        self.react()

    def lose_power(self):
        self.is_running = False
        self.queue.lose_power()
        for cancellable in (*self._tasks, *(alarm for _, alarm in self._alarms.values())):
            cancellable.cancel()
        for link in self._links:
            link.close()
        self._tasks, self._alarms, self._links = [], {}, []

    def react(self):
        """After any change, here or on a peer."""
        if self.is_running and not self._is_reacting:
            self._is_reacting = True
            self._stage.later(0, self._react)

    def check_epoch(self, epoch):
        if epoch < self.epoch:
            self._stage.count("seen: an old epoch refused")
            raise Refusal("old_epoch", f"epoch {epoch} is over; it is now {self.epoch}")
        self.epoch = epoch

    async def hello(self, _stream, _arguments):
        return {"pid": 1, "epoch": self.epoch}

    async def configure(self, _stream, arguments):
        before, settings = self.settings, arguments["settings"]
        self.settings = settings
        ahead = arguments["now"] - self._stage.now()
        self._server_is_ahead = ahead if abs(ahead) > CLOCK_TOLERANCE_SECONDS else 0
        if self.release is not None and self.release["generation"] != settings["generation"]:
            self.release = None
        if before is None or any(before[key] != settings[key] for key in ("autostop", "generation")):
            self._idle_since = self._stage.now()
        if before is not None and before["generation"] < settings["generation"]:
            self.queue.cancel_all("the cluster was stopped")
        self._awaited_until = self._stage.now() + AWAITED_JOB_SECONDS
        self.queue.is_paused = self.release is not None
        for machine in self._machine.siblings:
            machine.agent.react()
        return {"port": 4000 if settings["rank"] else 0}

    async def sync(self, stream, _arguments):
        self._require_settings()
        await stream.send_json({"manifest": False})
        await asyncio.sleep(self._stage.about(0.1, 90))
        return {"warning": None}

    async def show_volume(self, _stream, _arguments):
        return {"warning": None}

    async def submit(self, _stream, arguments):
        self._require_head()
        if self.release is not None and arguments["order"]["id"] > self.queue.highest:
            raise Refusal("released", f"the cluster is shutting down: {self.release['cause']}")
        self._idle_since = self._stage.now()
        return self.queue.submit(arguments["order"])

    async def cancel(self, _stream, arguments):
        self._require_head()
        return self.queue.cancel(arguments["job"], arguments["reason"], arguments["grace"])

    async def acknowledge(self, _stream, arguments):
        self._require_head()
        self.queue.acknowledge(arguments["job"])

    async def end_ranks(self, _stream, _arguments):
        self.queue.end_ranks()
        return True

    async def release_node(self, _stream, arguments):
        self._require_settings()
        if arguments["generation"] >= self.settings["generation"]:
            self.begin_release(arguments["down"], arguments["cause"])
        await self._changes.until(lambda: self.release is None or self.release["done"])
        return {"hooks": [], "unsaved": []}

    async def send_reports(self, stream, _arguments):
        self._require_head()
        told, last = {}, None
        while True:
            jobs = {job.id: job.report() for job in self.queue.jobs.values()}
            changed = [job for job in jobs.values() if told.get(job["id"]) != job]
            news = {"release": self.release, "notices": [self._notice_of(each) for each in self.members]}
            if changed or last is None or any(last[key] != news[key] for key in news):
                told, last = jobs, {"jobs": changed, "highest_job": self.queue.highest, **news}
                await stream.send_json(last)
            else:
                await self._changes.wait()

    async def send_log(self, stream, arguments):
        self._require_head()
        job, offset = self.queue.get(arguments["job"]), arguments["offset"]
        while offset < len(job.log) or job.ended_at is None:
            if data := job.log[offset:]:
                offset += len(data)
                await stream.send(data)
            else:
                await self._changes.wait()

    def begin_release(self, down, cause):
        if self.release is None:
            generation, now = self.settings["generation"], self._stage.now()
            self.release = {"generation": generation, "down": down, "cause": cause, "done": False, "at": now}
            self._stage.note(self._machine.id, f"winds down: {cause}")
            self._spawn(self._wind_down(self.release))
            self.react()

    def _notice_of(self, peer):
        """It outlasts the link to that peer."""
        if peer.agent.notice and self.hears(peer):
            self._warned.add(peer.id)
        notice = {"address": peer.internal_address, "cause": "spot", "grace": 0, "hooks": None, "done": False}
        return notice if peer.id in self._warned else None

    def _fenced(self, name, handler):
        async def checked(stream, arguments):
            try:
                check_command(name, arguments)
            except Refusal as refusal:  # the server would take it for a node's trouble, and go on
                raise AssertionError(refusal) from None
            self.check_epoch(arguments["epoch"])
            self.react()
            return await handler(stream, arguments)

        return checked

    def _require_settings(self):
        if self.settings is None:
            raise Refusal("unconfigured", "this node has not been set up yet")

    def _require_head(self):
        if self.settings is None or self.settings["rank"]:
            raise Refusal("not_head", "this node is not the head of a cluster")

    def _spawn(self, work):
        self._tasks = [*(task for task in self._tasks if not task.done()), asyncio.ensure_future(work)]

    async def _hold(self, link):
        await link.wait_closed()
        self._links.remove(link)
        self.react()

    def _react(self):
        self._is_reacting = False
        if self.is_running and self.settings is not None:
            self._watch_deadline()
            if self.settings["rank"]:
                self._watch_for_abandonment()
            else:
                self.queue.schedule()
                self._watch_idleness()
        self._changes.announce()

    def _watch_idleness(self):
        autostop, now = self.settings["autostop"], self._stage.now()
        is_busy = bool(autostop) and autostop["wait_for"] != "none" and self.queue.is_busy
        is_busy = is_busy and not self.queue.is_paused
        if is_busy or self._was_busy:
            self._idle_since = now
        self._was_busy = is_busy
        if autostop is None or self.release is not None or is_busy:
            return self._set_alarm("idle", None)
        is_awaiting = self.settings["awaited_job"] > self.queue.highest
        since = max(self._idle_since, self._awaited_until if is_awaiting else 0)
        return self._set_alarm("idle", since + autostop["idle_seconds"], "it was idle")

    def _watch_deadline(self):
        deadline = self.settings["deadline"] if self.release is None else None
        delay = HEAD_START_SECONDS * bool(self.settings["rank"]) - self._server_is_ahead
        self._set_alarm("deadline", deadline and deadline["at"] + delay)

    def _watch_for_abandonment(self):
        head = self.members[0]
        is_heard = head.agent.is_running and head.agent.settings and self.hears(head)
        has_nothing_to_end = not (self.settings["autostop"] or self.queue.hosted)
        if self._links or is_heard or has_nothing_to_end:
            self._set_alarm("alone", None)
        elif "alone" not in self._alarms:
            self._set_alarm("alone", self._stage.now() + self.settings["orphan_seconds"], "it was alone")

    def _set_alarm(self, name, when, cause=None):
        if name in self._alarms and self._alarms[name][0] != when:
            self._alarms.pop(name)[1].cancel()
        if when is not None and name not in self._alarms:
            delay = max(0, when - self._stage.now())
            self._alarms[name] = when, self._stage.later(delay, self._release_itself, cause)

    def _release_itself(self, cause):
        if cause is None:
            self._stage.count("seen: a node met its deadline")
            return self.begin_release(self.settings["deadline"]["down"], self.settings["deadline"]["cause"])
        if self.settings["rank"]:
            self.queue.end_ranks()
        if self.settings["autostop"] is None:
            return None
        down = self.settings["autostop"]["down"]
        self.begin_release(down, f"{'autodown' if down else 'autostop'}: {cause}")
        self._stage.tell("node released itself", self._machine, down)
        return self._stage.count("seen: autodown" if down else "seen: autostop")

    async def _wind_down(self, release):
        if not release["done"]:
            self.queue.is_paused = True
            await asyncio.sleep(self._stage.about(0.01, 10))  # the hooks
            if self.release is not release:
                return
            self.queue.cancel_all(release["cause"])
            await self._changes.until(lambda: not self.queue.is_busy or self.release is not release)
            if self.release is not release:
                return
            self._release_workers(release)
            self.release = release = {**release, "done": True, "at": self._stage.now()}
            self.react()
        await self._end_billing(release)

    def _release_workers(self, release):
        for worker in () if self.settings["rank"] else self.members[1:]:
            agent = worker.agent
            is_heard = agent.is_running and self.hears(worker)
            if is_heard and agent.settings and agent.settings["generation"] <= release["generation"]:
                agent.begin_release(release["down"], release["cause"])

    async def _end_billing(self, release):
        """While a server is attached it stops the node through the provider. Otherwise the node does."""
        until, is_over = self._changes.until, lambda: self.release is not release
        await until(lambda: is_over() or not self._links, SERVER_PATIENCE_SECONDS)
        await until(lambda: is_over() or not self.queue.jobs, self.settings["ending"]["grace_seconds"])
        await asyncio.sleep(0.2)
        if not is_over():
            self._stage.count("seen: a node ended its own billing")
            self._stage.later(0, self._machine.power_off)
