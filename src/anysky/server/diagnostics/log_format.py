"""The server's own log: plain lines, or one JSON object a line."""

import datetime
import errno
import json
import logging

from aiohttp.http_exceptions import HttpProcessingError

from anysky.errors import DatabaseUnavailableError

_REPEAT_SECONDS = 60


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(
            timespec="milliseconds"
        )
        fields = {
            "time": moment,
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        fault = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps({**fields, **getattr(record, "facts", {}), **fault})


def _is_our_fault(record: logging.LogRecord) -> bool:
    """What is not HTTP has been answered with 400, and its error quotes headers, which hold tokens."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def is_lack_of_room(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _shorten_outage(record: logging.LogRecord) -> bool:
    """Whatever meets a full disk or an absent database tries again, and where it was tells nothing."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, DatabaseUnavailableError) or is_lack_of_room(error):
        cause = str(error).partition("\n")[0]
        record.msg, record.args, record.exc_info = "%s: %s", (record.getMessage(), cause), None
    return True


class _OnceAMinute(logging.Filter):
    """A trouble that lasts must not fill the disk with its news."""

    def __init__(self) -> None:
        super().__init__()
        self._minute = 0.0
        self._told: set[tuple[str, str]] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        if (minute := record.created // _REPEAT_SECONDS) != self._minute:
            self._minute, self._told = minute, set()
        news = record.getMessage(), repr(record.exc_info and record.exc_info[1])
        is_new = news not in self._told
        self._told.add(news)
        return is_new


def start_logging(style: str) -> None:
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(_Json() if style == "json" else plain)
    handler.addFilter(_shorten_outage)
    handler.addFilter(_OnceAMinute())
    logging.raiseExceptions = False  # a line that finds no room on the disk is dropped
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("anysky").setLevel(logging.INFO)
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
