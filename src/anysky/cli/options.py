"""Flags that several commands share."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from anysky.errors import AnyskyError

Command = TypeVar("Command", bound=Callable[..., Any])
_CONFIG: dict[str, Any] = {
    "multiple": True,
    "metavar": "FILE|KEY=VALUE",
    "help": "A config file, or one setting such as shell.strict=true. Repeatable.",
}


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _check_unused_config(_ctx: click.Context, _option: click.Parameter, flags: Sequence[str]) -> None:
    if flags:
        from anysky.cli.display.output import note
        from anysky.spec.config import client_overrides

        client_overrides({}, flags)
        note("--config has no effect on this command: things keep the config that they were launched with.")


def _choose_workspace(_ctx: click.Context, _option: click.Parameter, name: str | None) -> None:
    if name:
        os.environ["ANYSKY_WORKSPACE"] = name


def _check_minutes(_ctx: click.Context, _option: click.Parameter, minutes: float | None) -> float | None:
    if minutes is not None and not abs(minutes) < 1e9:
        raise click.BadParameter("give a number of minutes, or -1 for never.")
    return minutes


def left_out_option(*names: str, is_flag: bool = False) -> Callable[[Command], Command]:
    """One of SkyPilot's, which is refused with its reason."""

    def refuse(ctx: click.Context, _option: click.Parameter, value: object) -> None:
        if value and not ctx.resilient_parsing:
            from anysky.spec.left_out import refusal

            raise refusal(names[-1])

    return click.option(*names, is_flag=is_flag, hidden=True, expose_value=False, callback=refuse)


def noted_option(*names: str, why: str, **settings: Any) -> Callable[[Command], Command]:
    """One of SkyPilot's, which has no effect, and says so."""

    def tell(ctx: click.Context, _option: click.Parameter, value: object) -> None:
        if value is not None and value is not False and not ctx.resilient_parsing:
            from anysky.cli.display.output import note

            note(f"{names[-1].partition('/')[0]} has no effect: {why}.")

    return click.option(*names, hidden=True, expose_value=False, callback=tell, **settings)


def complete_cluster(_ctx: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    """Never starts the server: a key press must not wait for that."""
    from anysky.client.calls import reading
    from anysky.client.transport import endpoint, local_server

    try:
        names = (
            [each.name for each in reading.status()] if endpoint.remote() or local_server.is_running() else []
        )
    except AnyskyError:
        return []
    return [name for name in names if name.startswith(typed)]


def idle_options(minutes_flag: str) -> Callable[[Command], Command]:
    return stacked(
        click.option(
            "-i",
            minutes_flag,
            "idle_minutes",
            type=float,
            metavar="MINUTES",
            callback=_check_minutes,
            help="Stop the cluster once it has been idle this long.",
        ),
        click.option(
            "--down", is_flag=True, help="Once it is idle, delete the cluster instead of stopping it."
        ),
        click.option(
            "--down-after", metavar="TIME", help="Delete it once it has been stopped this long, such as 7d."
        ),
        click.option(
            "--wait-for",
            type=click.Choice(["jobs_and_ssh", "jobs", "gpus", "none"], case_sensitive=False),
            help="What keeps it from being idle. Default: jobs_and_ssh.",
        ),
    )


output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json"], case_sensitive=False),
    default="table",
    help="The output format.",
)
config_option = click.option("--config", "config_flags", **_CONFIG)
unused_config_option = click.option(
    "--config", expose_value=False, hidden=True, callback=_check_unused_config, **_CONFIG
)
workspace_option = click.option(
    "-w",
    "--workspace",
    expose_value=False,
    metavar="NAME",
    callback=_choose_workspace,
    help="The workspace to use.",
)
minimize_option = click.option(
    "--minimize",
    type=click.Choice(["cost", "time"], case_sensitive=False),
    help="What the tasks' placement minimizes. Default: the file's `minimize`, or cost.",
)
priority_option = click.option(
    "--priority",
    metavar="N|CLASS",
    help="-1000 to 1000: of waiting managed jobs, the highest goes first. Or a Kubernetes priority class.",
)
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
async_option = click.option("--async/--no-async", "is_async", help="Return as soon as the request is stored.")
unused_async_option = noted_option("--async/--no-async", why="the command waits until it is done")
retry_option = click.option(
    "-r", "--retry-until-up", is_flag=True, help="Keep trying until there is capacity."
)
all_users_option = click.option(
    "-u", "--all-users", is_flag=True, help="Include other users', and not only your own."
)
cluster_argument = click.argument("cluster", shell_complete=complete_cluster)
clusters_argument = click.argument("names", metavar="[CLUSTER]...", nargs=-1, shell_complete=complete_cluster)
