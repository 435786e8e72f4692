"""The terminal's last line, which shows a spinner and what is being waited for."""

import itertools
import threading

import click

from anysky.cli.display import output

_DELAY_SECONDS = 0.3  # a step that is over sooner shows nothing
_FRAME_SECONDS = 0.1
_ERASE = "\r\x1b[2K"
# With wrapping off the terminal cuts the line itself, however wide its characters are.
_UNWRAPPED = "\x1b[?7l{}\x1b[?7h"


class LiveLine:
    def __init__(self, text: str) -> None:
        self.text = text
        self._is_over = threading.Event()
        self._drawing = threading.Thread(target=self._draw, daemon=True)
        self._drawing.start()

    def erase(self) -> None:
        self._is_over.set()
        self._drawing.join()

    def _draw(self) -> None:
        if self._is_over.wait(_DELAY_SECONDS):
            return
        for frame in itertools.cycle(output.mark("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏", "|/-\\")):
            line = f"{output.styled(frame, fg='green')} {' '.join(output.plain(self.text).split())}"
            click.echo(_ERASE + _UNWRAPPED.format(line), err=True, nl=False)
            if self._is_over.wait(_FRAME_SECONDS):
                break
        click.echo(_ERASE, err=True, nl=False)
