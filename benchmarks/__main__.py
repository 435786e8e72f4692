"""Measures anysky beside SkyPilot, dstack and the bare tools, and prints a Markdown table.

Saves the results in build/bench.json. A whole run also writes them into docs/performance.md and its chart.
Needs what the test beds need (tests/beds/README.md), and uv for the peers. Exits with 1 if a subject could
not be measured; a missed target is a result, not a failure.
"""

import argparse
import contextlib
import importlib
import os
import pkgutil
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import dstack, publish, report, subjects
from benchmarks.tools import PEER_SCRIPT, Anysky, SkyPilot
from tests.beds import bed

# These share the peer and its cluster, so they come first, and in this order.
BESIDE_PEER = (
    "commands",
    "dry_run",
    "first_output",
    "remote_exec",
    "memory",
    "workdir",
    "large_output",
    "scale",
)
SUBJECTS = {
    name: importlib.import_module(f"benchmarks.subjects.{name}")
    for name in (*BESIDE_PEER, *(module.name for module in pkgutil.iter_modules(subjects.__path__)))
}
LIMIT_SECONDS = 60 * 60


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", action="append", choices=SUBJECTS, help="measure this subject; repeatable")
    parser.add_argument("--without-peer", action="store_true", help="leave SkyPilot and dstack out")
    options = parser.parse_args()
    if not bed.inside_bed():
        # The bed has no network, so everything is downloaded first.
        if not options.without_peer:
            _install_peers()
        beds = Path(bed.__file__).with_name("vms")
        subprocess.run([beds.with_name("all"), "install"], check=True)
        os.execv(beds, [beds, "with", sys.executable, "-m", "benchmarks", *sys.argv[1:]])

    if is_whole := not (options.only or options.without_peer):
        report.RESULTS.unlink(missing_ok=True)
    machine, results = report.hardware(os.getloadavg()[0]), {}
    names = [name for name in SUBJECTS if name in (options.only or SUBJECTS)]
    try:
        with _tools(options.without_peer) as (ours, peer):
            for name in names:
                print(f"Measuring {name}", file=sys.stderr)
                began = time.monotonic()
                try:
                    rows = list(SUBJECTS[name].measure(ours, peer))
                except Exception:  # noqa: BLE001 (the other subjects are still worth their time)
                    traceback.print_exc()
                else:
                    results[name] = time.monotonic() - began, rows
                    report.save(machine, name, rows)
    finally:
        _print(machine, names, results)
    if is_whole and results:
        publish.publish()
    sys.exit(list(results) != names)


def _install_peers():
    if not shutil.which("uv"):
        sys.exit("uv is needed to install SkyPilot and dstack; --without-peer leaves them out.")
    try:
        subprocess.run([PEER_SCRIPT, "install"], check=True)
        dstack.install()
    except subprocess.CalledProcessError:
        sys.exit("SkyPilot or dstack could not be installed; --without-peer leaves them out.")


def _print(machine, names, results):
    print(f"{report.table(row.cells() for _, rows in results.values() for row in rows)}\n\n{machine}")
    print(f"Unless stated, a time is the median of {Anysky.RUNS} warm runs (peers: {SkyPilot.RUNS}).\n")
    for name in names:
        if name in results:
            print(f"- `{name}` ({results[name][0]:.0f} s): {' '.join(SUBJECTS[name].__doc__.split())}")
        else:
            print(f"- `{name}`: **not measured.**")


@contextlib.contextmanager
def _tools(without_peer):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"Stopped at the limit of {LIMIT_SECONDS} seconds."))
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="anysky-bench-")))
        ours = stack.enter_context(contextlib.closing(Anysky(scratch)))
        peer = None if without_peer else stack.enter_context(contextlib.closing(SkyPilot()))
        signal.alarm(LIMIT_SECONDS)
        stack.callback(signal.alarm, 0)
        yield ours, peer


main()
