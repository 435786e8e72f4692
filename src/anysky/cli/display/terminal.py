"""Hands this computer's terminal over to a program on a node."""

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Iterator

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from anysky.agent.protocol import marks
from anysky.api.calls import Terminal

_RESIZE_CHECK_SECONDS = 0.2  # Windows has no signal for it


def describe() -> Terminal:
    size = shutil.get_terminal_size()
    return Terminal(os.environ.get("TERM") or "xterm", size.lines, size.columns)


@contextlib.contextmanager
def raw(websocket: ClientConnection) -> Iterator[None]:
    ended = threading.Event()

    def follow_size() -> None:
        told = describe()
        with contextlib.suppress(ConnectionClosed):
            while not ended.wait(_RESIZE_CHECK_SECONDS):
                if (size := describe()) != told:
                    told = size
                    websocket.send(marks.RESIZE + f"{size.rows} {size.columns}".encode())

    threading.Thread(target=follow_size, daemon=True).start()
    try:
        with _raw_keys() if sys.stdin.isatty() else contextlib.nullcontext():
            yield
    finally:
        ended.set()


@contextlib.contextmanager
def _raw_keys() -> Iterator[None]:
    if sys.platform == "win32":
        import ctypes

        console, mode = ctypes.windll.kernel32, ctypes.c_uint32()
        keyboard = console.GetStdHandle(-10)
        console.GetConsoleMode(keyboard, ctypes.byref(mode))
        console.SetConsoleMode(
            keyboard, 0x0200
        )  # ENABLE_VIRTUAL_TERMINAL_INPUT alone: no echo, lines or Ctrl-C
        try:
            yield
        finally:
            console.SetConsoleMode(keyboard, mode)
    else:
        import termios
        import tty

        before = termios.tcgetattr(0)
        tty.setraw(0, termios.TCSANOW)
        try:
            yield
        finally:
            termios.tcsetattr(0, termios.TCSADRAIN, before)
