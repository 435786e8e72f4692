"""`anysky jobs pool`: warm workers that take managed jobs."""

import sys
from typing import Any

import click

from anysky.api import phrases
from anysky.api.plans import dollars
from anysky.api.pools import MAX_WORKERS, PoolInfo, UpdateMode
from anysky.cli import options
from anysky.cli.commands.events import print_events
from anysky.cli.display import output
from anysky.cli.display.progress import Progress
from anysky.cli.task_options import task_from_command_line, task_options
from anysky.client.calls import pools, services

_names_argument = click.argument("names", metavar="[POOL]...", nargs=-1)


@click.group()
def pool() -> None:
    """Keep workers that are set up once, and start jobs at once."""


@pool.command()
@click.argument("entry", metavar="[YAML]", nargs=-1, type=click.Path())
@click.option(
    "-p", "--pool", "pool_name", metavar="NAME", help="The pool. Default: the task's name, or a new one."
)
@click.option(
    "--workers", type=click.IntRange(0, MAX_WORKERS), metavar="N", help="A fixed number of workers."
)
@click.option(
    "--mode",
    type=click.Choice(["rolling", "blue_green"], case_sensitive=False),
    default="rolling",
    help="Replace workers one by one (the default), or all at once when the new ones are ready.",
)
@task_options
@options.stacked(options.yes_option, options.async_option, options.config_option)
def apply(
    entry: tuple[str, ...],
    pool_name: str | None,
    workers: int | None,
    mode: UpdateMode,
    config_flags: tuple[str, ...],
    **flags: Any,
) -> None:
    """Make a pool, or change one without interrupting its jobs. Without YAML, only --workers changes."""
    from anysky.cli.display.plan_table import print_plan

    if not entry:
        if pool_name is None or workers is None:
            raise click.UsageError("Give a task file, or --pool and --workers.")
        described = (value for name, value in flags.items() if name not in ("yes", "is_async"))
        if config_flags or any(value not in (None, ()) for value in described):
            raise click.UsageError("Flags that describe the workers go with a task file. Give that too.")
        output.confirm(f"Give pool {pool_name} {phrases.counted(workers, 'worker')}?", flags["yes"])
        return _announce(pools.resize(pool_name, workers))
    task = task_from_command_line(entry, flags)
    name = pool_name or task.name or pools.new_name()
    made_from = pools.Workers(task, config_flags)
    print_plan(made_from.plan, err=True)
    for text in made_from.notes:
        output.note(text)
    most = max(task.pool.min_workers, task.pool.max_workers or 0) if task.pool else 1
    if made_from.ceiling and (count := most if workers is None else workers):
        output.note(
            f"{phrases.counted(count, 'worker')} may cost up to {dollars(count * made_from.ceiling)} an hour."
            " Workers go on billing while this computer sleeps, and then take no new jobs."
        )
    output.confirm(f"Apply this to pool {name}?", flags["yes"])
    with Progress() as uploading:
        applied = made_from.apply(name, workers, mode, uploading.step)
    return _announce(applied)


def _announce(applied: PoolInfo) -> None:
    output.success(f"Pool {applied.name} is to have {_size(applied)} of version {applied.version}")
    output.next_steps(
        [
            (f"anysky jobs launch --pool {applied.name} TASK", "run a job in it"),
            (f"anysky jobs pool status {applied.name}", "see its workers"),
            (f"anysky jobs pool down {applied.name}", "delete it"),
        ]
    )


def _size(info: PoolInfo) -> str:
    least = f"{info.min_workers} to " if info.min_workers < info.max_workers else ""
    return least + phrases.counted(info.max_workers, "worker")


@pool.command()
@_names_argument
@click.option("-v", "--verbose", is_flag=True, help="Show each worker's cluster and version.")
@click.option("-a", "--all", "everything", is_flag=True, help="Show all workers, not ten of each pool.")
@options.stacked(options.output_option, options.unused_config_option)
def status(names: tuple[str, ...], verbose: bool, everything: bool, **flags: Any) -> None:
    """Show the pools and their workers."""
    found = pools.listing(names)
    if flags["output"] == "json":
        output.print_json(found)
    elif not found:
        click.echo("No pools. `anysky jobs pool apply` makes one.")
    else:
        print_pools(found)
        _print_workers(found, verbose, None if everything else 10)


def print_pools(found: list[PoolInfo]) -> None:
    rows = [
        [
            *(each.name, each.version, each.status),
            f"{sum(worker.status == 'READY' for worker in each.replica_info)}/{each.target_num_replicas}",
            *(
                each.waiting_jobs,
                dollars(each.hourly_cost) if each.hourly_cost else "-",
                phrases.ago(each.created_at),
            ),
        ]
        for each in found
    ]
    output.print_table(["POOL", "VERSION", "STATUS", "WORKERS", "WAITING", "COST/H", "CREATED"], rows)
    for each in found:
        if each.reason:
            output.note(f"{each.name}: {each.reason}")


def _print_workers(found: list[PoolInfo], verbose: bool, limit: int | None) -> None:
    rows = [
        [
            *(each.name, worker.replica_id, worker.infra or "-", worker.resources_str, worker.status),
            ", ".join(map(str, worker.used_by)) or "-",
            *([worker.version, worker.cluster_name] if verbose else []),
            worker.reason or "",
        ]
        for each in found
        for worker in each.replica_info[-(limit or 0) :]
    ]
    if rows:
        click.echo()
        headers = [
            "POOL",
            "WORKER",
            "INFRA",
            "RESOURCES",
            "STATUS",
            "JOBS",
            *["VERSION", "CLUSTER"] * verbose,
        ]
        output.print_table([*headers, "DETAILS"], rows)
    if hidden := sum(len(each.replica_info) for each in found) - len(rows):
        output.note(f"--all shows {hidden} more.")


@pool.command()
@_names_argument
@click.option("-a", "--all", "everything", is_flag=True, help="All pools.")
@click.option(
    "-p", "--purge", is_flag=True, help="Cancel its jobs, and forget workers that cannot be confirmed gone."
)
@options.stacked(options.yes_option, options.async_option, options.unused_config_option)
def down(names: tuple[str, ...], everything: bool, purge: bool, yes: bool, is_async: bool) -> None:
    """Delete pools, with their workers. One that still has jobs is refused."""
    if bool(names) == everything:
        raise click.UsageError("Name the pools, or use --all.")
    chosen = [each.name for each in pools.listing(names)]
    if not chosen:
        output.note("There is no such pool.")
        return
    output.confirm(f"Delete the pool {', '.join(chosen)}?", yes)
    for name in chosen:
        pools.down(name, purge)
    for name in () if is_async else chosen:
        with Progress() as progress:
            pools.await_gone(name, lambda info: progress.step(f"Taking down the workers of {info.name}"))
        output.success(f"Pool {name} is down")


@pool.command()
@click.argument("name", metavar="POOL")
@click.argument("worker_ids", metavar="[WORKER]...", nargs=-1, type=click.IntRange(1))
@click.option(
    "--follow/--no-follow", default=True, help="Keep printing until the setup ends. This is the default."
)
@click.option("--controller", is_flag=True, help="Print the pool's history instead.")
@click.option(
    "-s", "--sync-down", is_flag=True, help="Save the logs below ~/sky_logs. By default, all of them."
)
@click.option("--tail", type=click.IntRange(-1), default=0, metavar="N", help="Start with the last N lines.")
@options.unused_config_option
def logs(
    name: str, worker_ids: tuple[int, ...], follow: bool, controller: bool, sync_down: bool, tail: int
) -> None:
    """Print what the setup of the named workers printed, or of each."""
    if sync_down:
        is_all = not (controller or worker_ids)
        workers = pools.workers_of(name, worker_ids) if worker_ids or is_all else []
        chosen = pools.logs(name, controller or is_all, workers, False, max(tail, 0))
        click.echo(services.save_logs(name, chosen, kind="pool"))
        return
    workers = pools.workers_of(name, worker_ids)
    if controller:
        print_events(pools.history(name)[-max(tail, 0) :])
        return
    for worker in workers:
        if len(workers) > 1:
            output.note(f"Worker {worker.replica_id}")
        for data in pools.setup_log(worker, follow, max(tail, 0)):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
