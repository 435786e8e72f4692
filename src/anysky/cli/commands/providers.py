"""`anysky check`, and `anysky ssh up` and `down`."""

import sys

import click

from anysky.api.records import HostInfo
from anysky.cli import options
from anysky.cli.display.output import next_steps, note, print_json, print_table
from anysky.cli.display.progress import Progress
from anysky.client.calls import planning

_infra_option = click.option("--infra", "pool", metavar="POOL", help="Only this pool.")


@click.command()
@click.argument("names", metavar="[INFRA]...", nargs=-1)
@click.option("-v", "--verbose", is_flag=True, help="Give every provider a line of its own.")
@click.option("--smoke", is_flag=True, help="Rent INFRA's cheapest machine, run a command, and remove it.")
@options.stacked(options.yes_option, options.output_option, options.config_option, options.workspace_option)
def check(
    names: tuple[str, ...], verbose: bool, smoke: bool, yes: bool, output: str, config_flags: tuple[str, ...]
) -> None:
    """Show which providers can be used, and why not the others. Exits with 1 if none can."""
    if smoke:
        from anysky.cli.commands.smoke import try_out

        if output == "json":
            raise click.UsageError("--smoke has no JSON output. Its exit code tells the result.")
        if len(names) != 1:
            raise click.UsageError("--smoke takes one provider, as in `anysky check --smoke lambda`.")
        return try_out(names[0], config_flags, yes)
    checks = planning.check(names, config_flags)
    if output == "json":
        return print_json(checks)
    sharing: dict[str, list[str]] = {}
    for each in checks:
        if each.reason and not (each.enabled or verbose or names):
            sharing.setdefault(each.reason.partition(". ")[0], []).append(each.name)
    folded = {cause: many for cause, many in sharing.items() if len(many) > 3}
    shown = [each for each in checks if not any(each.name in many for many in folded.values())]
    shown.sort(key=lambda each: not each.enabled)
    rows = [[each.name, "enabled" if each.enabled else "disabled", each.reason or ""] for each in shown]
    print_table(["PROVIDER", "STATUS", "REASON"], rows)
    for cause, many in folded.items():
        click.echo("\n" + click.wrap_text(f"Disabled, as {cause}: {', '.join(many)}.", width=100))
    if folded:
        click.echo("`anysky check NAME` says what one of them needs.")
    sys.exit(0 if any(each.enabled for each in checks) else 1)


@click.group()
def ssh() -> None:
    """Use your own machines, listed in ssh_node_pools.yaml, as node pools."""


@ssh.command()
@_infra_option
@click.option("-f", "--file", type=click.Path(dir_okay=False), help="Another file of pools.")
@options.unused_async_option
def up(pool: str | None, file: str | None) -> None:
    """Reach each host, pin its key and detect its hardware. Exits with 1 if a host cannot be used."""
    hosts = _switch("up", pool, file)
    if working := next((host for host in hosts if host.ok), None):
        note("")
        next_steps([(f"anysky launch --infra ssh/{working.pool} TASK", "run a task there")])
    sys.exit(0 if all(host.ok for host in hosts) else 1)


@ssh.command()
@_infra_option
@options.unused_async_option
def down(pool: str | None) -> None:
    """Stop using pools: remove anysky's files from their hosts, and forget their keys."""
    _switch("down", pool, None)


def _switch(direction: str, pool: str | None, file: str | None) -> list[HostInfo]:
    name = pool and pool.removeprefix("ssh/")
    with Progress() as progress:
        progress.step("Reaching the hosts")
        hosts = planning.switch_pools(direction, name, file)
    rows = [[host.pool, host.host, "ok" if host.ok else "failed", host.detail] for host in hosts]
    print_table(["POOL", "HOST", "STATUS", "DETAILS"], rows)
    return hosts
