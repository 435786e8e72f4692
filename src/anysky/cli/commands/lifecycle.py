"""`anysky stop`, `start`, `down` and `autostop`."""

import sys
from collections.abc import Callable

import click

from anysky.api.money import Orphans
from anysky.api.records import RequestInfo
from anysky.cli import options
from anysky.cli.commands.status import note_kept_clusters, unmatched
from anysky.cli.display import output, progress
from anysky.client.calls import cluster_changes, money, reading
from anysky.client.setup import ssh_config
from anysky.errors import AnyskyError, ClusterDoesNotExist, PermissionDeniedError
from anysky.spec.problems import did_you_mean
from anysky.spec.resources import WaitFor

_DEFAULT_IDLE_MINUTES = 5

_choosing_options = options.stacked(
    options.clusters_argument,
    click.option("-a", "--all", "everything", is_flag=True, help="All of your clusters."),
    options.all_users_option,
    options.yes_option,
    options.async_option,
    options.unused_config_option,
)
# Every stop is graceful: hooks run, jobs get SIGTERM before SIGKILL, and writes to buckets are waited for.
_graceful_options = options.stacked(
    click.option("--graceful", is_flag=True, hidden=True, expose_value=False),
    click.option(
        "--graceful-timeout",
        type=click.IntRange(0),
        metavar="SECONDS",
        help="How long to wait for writes to reach their buckets. Default: `data.flush_timeout`.",
    ),
)


@click.command()
@_choosing_options
@_graceful_options
def stop(
    names: tuple[str, ...],
    everything: bool,
    all_users: bool,
    yes: bool,
    is_async: bool,
    graceful_timeout: int | None,
) -> None:
    """End the clusters' jobs and stop their machines. Disks are kept, and a cloud still bills for them."""
    chosen = _choose("Stop", names, everything, all_users, yes)
    done = _carry_out(chosen, lambda name: cluster_changes.stop(name, graceful_timeout), is_async)
    if not names:
        note_kept_clusters()
    if len(chosen) == 1 and done and not is_async:
        output.next_steps(
            [(f"anysky start {chosen[0]}", "start it again"), (f"anysky down {chosen[0]}", "delete it")]
        )
    sys.exit(0 if done else 1)


@click.command()
@_choosing_options
@options.idle_options("--idle-minutes-to-autostop")
@options.retry_option
@click.option("-f", "--force", is_flag=True, help="Start it anew even if it is up. That cancels its jobs.")
def start(
    names: tuple[str, ...],
    everything: bool,
    all_users: bool,
    yes: bool,
    is_async: bool,
    idle_minutes: float | None,
    down: bool,
    down_after: str | None,
    wait_for: WaitFor | None,
    retry_until_up: bool,
    force: bool,
) -> None:
    """Start stopped clusters, in the same place and with the same disks."""
    timer = cluster_changes.start_autostop(idle_minutes, down, wait_for, down_after)
    chosen = _choose(
        "Cancel the jobs of and restart" if force else "Start", names, everything, all_users, yes
    )
    done = _carry_out(
        chosen, lambda name: cluster_changes.start(name, timer, retry_until_up, force), is_async
    )
    if len(chosen) == 1 and done and not is_async:
        output.next_steps(
            [
                (f"anysky exec {chosen[0]} COMMAND", "run something on it"),
                (f"ssh {chosen[0]}", "open a shell"),
            ]
        )
    sys.exit(0 if done else 1)


@click.command()
@_choosing_options
@click.option(
    "-p", "--purge", is_flag=True, help="Forget a cluster even if its machines cannot be confirmed gone."
)
@_graceful_options
def down(
    names: tuple[str, ...],
    everything: bool,
    all_users: bool,
    yes: bool,
    is_async: bool,
    purge: bool,
    graceful_timeout: int | None,
) -> None:
    """Delete clusters, with their disks. Their jobs' logs stay readable."""
    chosen, unknown = _matching(names, everything, all_users)
    orphans = _orphans_among(unknown)
    _agree("Delete", [*chosen, *(f"the orphan {name}" for name in orphans)], yes, is_named=bool(names))

    def wish(name: str) -> RequestInfo:
        return (
            cluster_changes.adopt(name, down=True)
            if name in orphans
            else cluster_changes.down(name, purge, graceful_timeout)
        )

    done = _carry_out([*chosen, *orphans], wish, is_async, may_be_gone=True)
    ssh_config.refresh()
    if not names:
        note_kept_clusters()
    sys.exit(0 if done else 1)


@click.command()
@_choosing_options
@options.idle_options("--idle-minutes")
@click.option("--cancel", is_flag=True, help="Switch autostop off.")
def autostop(
    names: tuple[str, ...],
    everything: bool,
    all_users: bool,
    yes: bool,
    is_async: bool,
    idle_minutes: float | None,
    down: bool,
    down_after: str | None,
    wait_for: WaitFor | None,
    cancel: bool,
) -> None:
    """Stop or delete clusters once they have been idle, by default for 5 minutes.

    The timer runs on the head node, so it works while this computer is off.
    """
    if cancel and (idle_minutes is not None or down or wait_for or down_after):
        raise click.UsageError("--cancel goes without -i, --down, --down-after and --wait-for.")
    minutes = -1 if cancel else _DEFAULT_IDLE_MINUTES if idle_minutes is None else idle_minutes
    timer = cluster_changes.autostop_from(minutes, down, wait_for, down_after)
    assert timer is not None
    effect = output.describe_autostop(timer)

    def confirm(request: RequestInfo) -> None:
        output.success(f"Cluster {request.cluster_name} {'has no autostop' if minutes < 0 else effect}")

    chosen = _choose("Change the autostop of", names, everything, all_users, yes)
    sys.exit(
        0
        if _carry_out(
            chosen, lambda name: cluster_changes.set_autostop(name, timer), is_async, on_done=confirm
        )
        else 1
    )


def _choose(verb: str, names: tuple[str, ...], everything: bool, all_users: bool, yes: bool) -> list[str]:
    chosen, unknown = _matching(names, everything, all_users)
    if unknown:
        raise _no_such_cluster(unknown[0])
    _agree(verb, chosen, yes, is_named=bool(names))
    return chosen


def _matching(names: tuple[str, ...], everything: bool, all_users: bool) -> tuple[list[str], list[str]]:
    """The clusters that are meant, and the names that match none."""
    if names and everything:
        raise click.UsageError("Give names or --all, not both.")
    clusters = reading.status(names, all_users=all_users)
    if not (names or everything or all_users) and len(clusters) > 1:
        raise click.UsageError(f"Name one of {', '.join(each.name for each in clusters)}, or add --all.")
    return [cluster.name for cluster in clusters], unmatched(names, clusters)


def _orphans_among(names: list[str]) -> list[str]:
    """Only by their exact names: a pattern or --all never reaches a machine that has no record."""
    if not names:
        return []
    try:
        found = money.orphans()
    except PermissionDeniedError:  # on a team's server, those are for administrators
        found = Orphans(orphans=[], unsearched=[])
    known = {name for orphan in found.orphans for name in (orphan.name, orphan.group)}
    for name in names:
        if name not in known:
            output.note(" ".join([*str(_no_such_cluster(name)).split("\n"), *found.unsearched]))
    return [name for name in names if name in known]


def _agree(verb: str, chosen: list[str], yes: bool, is_named: bool) -> None:
    if chosen:
        output.confirm(f"{verb} {', '.join(chosen)}?", yes)
    elif not is_named:
        output.note("There are no clusters.")


def _no_such_cluster(name: str) -> ClusterDoesNotExist:
    hint = did_you_mean(name, [each.name for each in reading.status()])
    return ClusterDoesNotExist(f"There is no cluster named {name}.", hint)


def _carry_out(
    names: list[str],
    wish: Callable[[str], RequestInfo],
    is_async: bool,
    may_be_gone: bool = False,
    on_done: Callable[[RequestInfo], None] | None = None,
) -> bool:
    """All are asked for before any is waited for, and one failure does not hold up the rest."""
    requests, all_done = [], True
    for name in names:
        try:
            requests.append(wish(name))
        except AnyskyError as error:
            if not (may_be_gone and isinstance(error, ClusterDoesNotExist)):
                output.print_error(error)
                all_done = False
    for request in requests:
        try:
            if is_async:
                progress.announce_async(request)
            elif progress.await_request(request) and on_done:
                on_done(request)
        except AnyskyError as error:
            output.print_error(error)
            all_done = False
    return all_done
