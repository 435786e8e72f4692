"""Runs the real server again and again, killing each with SIGKILL at a write to its database.

`after` kills it as soon as one write is committed. `before` lets one through and kills it on the brink of
the next, when whatever that one would record has already been done. Forking saves the imports.
"""

import os
import signal
import sys
import threading
import warnings

import sqlalchemy as sa
from filelock import FileLock

from anysky.api.protocol import SERVER_LOCK
from anysky.home import ensure_home

warnings.simplefilter("ignore")
from anysky.server.process import serve  # noqa: E402
from anysky.state.backends.sqlite import SqliteDatabase  # noqa: E402

moment, tally = sys.argv[1:]
writes, is_writing = 0, False


def die():
    with open(tally, "a") as file:
        file.write("x")
    os.kill(os.getpid(), signal.SIGKILL)


@sa.event.listens_for(sa.Engine, "before_cursor_execute")
def notice(_connection, _cursor, statement, *_):
    global is_writing
    is_bookkeeping = any(table in statement for table in ("servers", "leases", "DELETE"))
    if statement.startswith(("INSERT", "UPDATE")) and not is_bookkeeping and "alembic" not in statement:
        if moment == "before" and writes:
            die()
        is_writing = True


def transact(*arguments, real=SqliteDatabase._transact):
    global writes, is_writing
    result = real(*arguments)
    if not threading.current_thread().name.startswith("database"):
        return result
    writes, is_writing = writes + is_writing, False
    if moment == "after" and writes:
        die()
    return result


SqliteDatabase._transact = transact
home = ensure_home()
# Holding the clients' own lock keeps them from starting a server that would not die.
with FileLock(home / "start.lock"), FileLock(home / SERVER_LOCK):
    while True:
        if (child := os.fork()) == 0:
            serve(home, None, True, None)
        os.waitpid(child, 0)
