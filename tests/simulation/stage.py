"""What the simulated parts share: the clock, the dice, the trace and the tally."""

import contextvars
import datetime
from collections import Counter, defaultdict

EPOCH = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC).timestamp()


class Stage:
    """Needs nothing of the virtual loop, so that clouds and agents also run on real time."""

    def __init__(self, loop, random, link_kind, epoch=EPOCH, is_traced=True):
        self.loop = loop
        self.random = random
        self.link_kind = link_kind
        self.is_traced = is_traced
        self.trace = []
        self.tally = Counter()
        self.connections = {}  # as an ordered set
        self.progress = Counter()  # by task, the seconds of work in its checkpoint
        self._epoch = epoch
        self._time = getattr(loop, "true_time", loop.time)
        self._outside = contextvars.Context()
        self._listeners = defaultdict(list)

    def now(self):
        return self._epoch + self._time()

    def later(self, seconds, action, *arguments):
        """Outside every server, so that it happens even if the one that caused it is dead by then."""
        return self.loop.call_later(seconds, action, *arguments, context=self._outside)

    def about(self, shortest, longest):
        """A duration, as likely to be of one order of magnitude as of another."""
        return shortest * (longest / shortest) ** self.random.random()

    def note(self, who, text):
        if self.is_traced:
            self.trace.append((self._time(), who, text))

    def count(self, what):
        self.tally[what] += 1

    def listen(self, event, listener):
        self._listeners[event].append(listener)

    def tell(self, event, *details):
        for listener in self._listeners[event]:
            listener(*details)

    def story(self):
        return "\n".join(f"{_clock(time)}  {who:<12} {text}" for time, who, text in self.trace)


def _clock(seconds):
    minutes, seconds = divmod(seconds, 60)
    return f"{int(minutes // 60):3}:{int(minutes % 60):02}:{seconds:06.3f}"
