"""With no cluster. A start lasts until the server answers: the first, on an empty home, is timed once, and
later ones 3 times. For anysky and SkyPilot it is the command `api start`. Idle memory is the PSS of all of a
server's processes, 3 seconds after a start and one listing. dstack has no back end, and lists with `ps`."""

import contextlib
import statistics
import time

from benchmarks import dstack
from benchmarks.measuring import MeasurementError, command_seconds, pss_megabytes
from benchmarks.report import Row

# With the unit, and how many times better than SkyPilot is the target.
MEASURES = {
    "Server start, the first": ("s", None),
    "Server start": ("s", None),
    "Idle server memory": ("MB", None),
    "`--help`": ("s", 25),
    "`status`": ("s", 25),
}
_STATUS = {"listing": "status", "heading": "(?i)cluster", "verb": "launch"}


def measure(ours, peer):
    own, skypilots, dstacks = _figures(ours, **_STATUS), [None] * len(MEASURES), [None] * len(MEASURES)
    if peer:
        with contextlib.closing(dstack.Dstack(ours.scratch / "dstack")) as other:
            dstacks = _figures(other, listing="ps", heading="NAME.*STATUS", verb="apply")
        skypilots = _figures(peer, **_STATUS)
    for at, (name, (unit, target)) in enumerate(MEASURES.items()):
        yield Row(name, own[at], skypilots[at], unit=unit, times_better=target)
        if peer:
            yield Row(name, own[at], dstacks[at], dstack.NAME, unit)


def _figures(tool, listing, heading, verb):
    def restart():
        tool.stop_server()
        return tool.start_server()

    first, later = tool.start_server(), statistics.median(restart() for _ in range(3))
    tool(listing, expect=heading)
    time.sleep(3)
    if not (idle := pss_megabytes(tool.server_processes())):
        raise MeasurementError(f"Found no process of {type(tool).__name__}'s server.")
    helped = command_seconds(tool, "--help", expect=verb)
    return first, later, idle, helped, command_seconds(tool, listing, expect=heading)
