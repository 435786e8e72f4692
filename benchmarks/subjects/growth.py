"""CPU time at a size and at ten times that, so that other load matters little. A command is run once at each
size, on a server that is already up, and its time is that of the client, the server and the agent. Fleets run
on the simulated cloud, from the first call until every machine is gone, and their model agents count too."""

import tempfile
from pathlib import Path

from benchmarks.growth import commands, simulated
from benchmarks.report import Row

# With the smaller size.
CASES = (
    (simulated.clusters, 20, "Launching and taking down {:,} clusters"),
    (simulated.nodes, 4, "A cluster of {:,} nodes"),
    (simulated.managed_jobs, 20, "{:,} managed jobs at once"),
    (simulated.pipeline, 4, "A pipeline of {:,} tasks"),
    (simulated.pool_jobs, 30, "{:,} jobs on a pool of 5"),
    (simulated.pool_workers, 10, "A pool of {:,} workers"),
    (simulated.replicas, 10, "A service of {:,} replicas"),
    (commands.queued_jobs, 20, "Queueing {:,} jobs for one GPU, and cancelling them"),
    (commands.finished_jobs, 2000, "`queue` with {:,} jobs"),
    (commands.finished_managed_jobs, 1000, "`jobs queue --all` with {:,} jobs"),
    (commands.histories, 1000, "`events` of {:,} launches"),
    (commands.past_clusters, 1000, "`cost-report` of {:,} clusters"),
    (commands.log_lines, 100_000, "A log of {:,} lines"),
    (commands.one_line, 10_000_000, "A log line of {:,} bytes"),
    (commands.workdir_files, 1000, "Sending a workdir of {:,} files"),
    (commands.task_variables, 1000, "A task file with {:,} variables"),
    (commands.alternatives, 30, "A plan with {:,} alternatives"),
    (commands.catalog_rows, 40_000, "The first plan on a catalog of {:,} rows"),
    (commands.chain, 100, "Placing a chain of {:,} tasks"),
    (commands.dag, 10, "Placing a DAG of {:,} tasks"),
)


def measure(ours, _peer):
    simulated.clusters(None, 2)  # so that no case pays for imports, or for compiling queries
    for case, size, name in CASES:
        small, large = (_cpu_seconds(case, each, ours.scratch) for each in (size, 10 * size))
        yield Row(name.format(10 * size), large, small, f"{size:,}", within=10)


def _cpu_seconds(case, size, scratch):
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        return case(Path(folder), size)
