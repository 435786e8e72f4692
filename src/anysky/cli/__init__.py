"""The command line: parsing and printing only, over the SDK."""

import os
import sys

INTERRUPTED = 130


def _leave_quietly_on_ctrl_c() -> None:
    """For the moments that no handler covers: the first imports, and Python's own callbacks."""
    report, report_unraisable = sys.excepthook, sys.unraisablehook

    def leave_if(error: object) -> bool:
        if isinstance(error, KeyboardInterrupt):
            os._exit(INTERRUPTED)
        return False

    sys.excepthook = lambda kind, error, trace: leave_if(error) or report(kind, error, trace)
    sys.unraisablehook = lambda ignored: leave_if(ignored.exc_value) or report_unraisable(ignored)


_leave_quietly_on_ctrl_c()
