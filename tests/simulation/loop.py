"""An event loop whose clock jumps to the next timer, and whose processes can be killed or frozen."""

import asyncio
import contextvars
import heapq
import itertools
import math
from collections import deque

_PROCESS = contextvars.ContextVar("process", default=None)
_MOST_STEPS = 2_000_000
_MOST_TASKS_HELD = 5000


class Violation(AssertionError):
    """A broken promise. `invariant` names it."""

    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


class Process:
    """Owns what is started in its context. Once killed it takes no further step, not even a `finally`."""

    def __init__(self, loop):
        self._loop = loop
        self._parked = []
        self._fuse = None
        self.is_running = True
        self.is_dead = False
        self.steps = 0
        self.slept = 0.0

    def spawn(self, coroutine):
        return self._loop.create_task(coroutine, context=self.new_context())

    def new_context(self):
        context = contextvars.Context()
        context.run(_PROCESS.set, self)
        return context

    def kill(self):
        self.is_running, self.is_dead = False, True

    def freeze(self):
        self.is_running = False

    def sleep(self, seconds):
        """Frozen, and its timers with it, for the `seconds` until the caller thaws it."""
        self.freeze()
        self.slept += seconds
        self._loop.postpone(self, seconds)

    def thaw(self):
        self.is_running = True
        self._loop.ready.extend(self._parked)
        self._parked.clear()

    def after_steps(self, count, action):
        """Calls `action` between two of its steps. A step is what runs from one `await` to the next."""
        self._fuse = action and (self.steps + count, action)

    def admits(self, handle):
        if self._fuse and self.steps >= self._fuse[0]:
            (_, action), self._fuse = self._fuse, None
            action()
        if self.is_running:
            self.steps += 1
        else:
            self._parked.append(handle)
        return self.is_running


def current_process():
    return _PROCESS.get()


class _Handle:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback, self.arguments = callback, arguments
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = self.arguments = None


class _Numbered:
    """Hashed by age, not by address, so that a set of them has the same order in every run."""

    def __hash__(self):
        try:
            return self._number
        except AttributeError:
            self._number = next(self.get_loop().numbers)
            return self._number


class _Future(_Numbered, asyncio.Future):
    pass


class _Task(_Numbered, asyncio.Task):
    pass


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self, most_steps=_MOST_STEPS):
        self._most_steps = most_steps
        self.ready = deque()
        self.numbers = itertools.count()
        self._timers = []
        self._time = 0.0
        self._failure = None
        self._tasks = []  # held, or the garbage collector would run a dead process's `finally` blocks
        self._most_tasks = _MOST_TASKS_HELD

    def run(self, coroutine):
        """Runs it to its end, or to the first `abort`."""
        asyncio._set_running_loop(self)
        try:
            main = self.create_task(coroutine)
            self._run_until(main)
            self._forget_finished_tasks(but=main)
            if self._failure is not None:
                raise self._failure
            return main.result()
        finally:
            self._unwind()
            asyncio._set_running_loop(None)

    def abort(self, failure):
        """Ends the run from anywhere, since the code under test would catch an exception."""
        self._failure = self._failure or failure

    def _run_until(self, main):
        ready, timers = self.ready, self._timers
        for _ in range(self._most_steps):
            if main.done() or self._failure is not None:
                return None
            if ready:
                handle = ready.popleft()
            elif timers:
                when, _, handle = heapq.heappop(timers)
                if handle.callback is not None and when > self._time:
                    self._time = when
            else:
                return self.abort(Violation("progress", "everything waits, and nothing is due"))
            if handle.callback is not None:
                process = handle.context.get(_PROCESS)
                if process is None or process.admits(handle):
                    handle.context.run(handle.callback, *handle.arguments)
        return self.abort(Violation("progress", f"still busy after {self._most_steps:,} steps"))

    def _forget_finished_tasks(self, but=None):
        for task in self._tasks:
            is_heard_of = task is but or not task._log_traceback or (task.process and task.process.is_dead)
            if task.done() and not is_heard_of:
                failure = Violation("no unexpected exception", f"nobody heard of {task.exception()!r}")
                failure.__cause__ = task.exception()
                self.abort(failure)
        self._tasks = [task for task in self._tasks if not task.done()]
        self._most_tasks = len(self._tasks) + _MOST_TASKS_HELD

    def _unwind(self):
        """Lets every task end, those of dead processes too, with the clock standing still."""
        for process in {task.process for task in self._tasks} - {None}:
            process.thaw()
        for _ in range(10):
            for task in self._tasks:
                task.cancel()
            while self.ready:
                handle = self.ready.popleft()
                if handle.callback is not None:
                    handle.context.run(handle.callback, *handle.arguments)
            for task in self._tasks:
                task._log_traceback = False
            self._tasks = [task for task in self._tasks if not task.done()]
        self._timers.clear()

    def time(self):
        process = _PROCESS.get()
        return self._time - process.slept if process else self._time

    def true_time(self):
        return self._time

    def postpone(self, process, seconds):
        self._timers[:] = [
            (when + seconds * (handle.context.get(_PROCESS) is process), number, handle)
            for when, number, handle in self._timers
        ]
        heapq.heapify(self._timers)

    def call_soon(self, callback, *arguments, context=None):
        handle = _Handle(callback, arguments, context)
        self.ready.append(handle)
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self._set_timer(self._time + delay, _Handle(callback, arguments, context))

    def call_at(self, when, callback, *arguments, context=None):
        return self._set_timer(when + (self._time - self.time()), _Handle(callback, arguments, context))

    def _set_timer(self, when, handle):
        if self.time() != self._time:  # a sleeper's time is finer, and its last wait must not be rounded away
            when = math.nextafter(when, math.inf)
        heapq.heappush(self._timers, (when, next(self.numbers), handle))
        return handle

    def create_future(self):
        return _Future(loop=self)

    def create_task(self, coroutine, *, name=None, context=None, **_):
        task = _Task(coroutine, loop=self, name=name, context=context)
        task.process = current_process() if context is None else context.get(_PROCESS)
        if len(self._tasks) > self._most_tasks:
            self._forget_finished_tasks()
        self._tasks.append(task)
        return task

    def call_exception_handler(self, context):
        """Called by the garbage collector, at no repeatable moment. Tasks are looked at in their place."""

    def get_debug(self):
        return False

    def is_closed(self):
        return False
