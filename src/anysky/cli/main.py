"""The `anysky` command. A subcommand's module is imported only when it runs."""

import gc
import importlib
import os
import signal
import sys
from typing import Any

import click

from anysky.cli import INTERRUPTED
from anysky.errors import AnyskyError, JobNotFound
from anysky.version import __version__

# By section of the help: each command's module and function, and its summary. No summary hides it.
COMMANDS: dict[str, dict[str, tuple[str, str]]] = {
    "Run tasks": {
        "launch": ("launch:launch", "Run a task on a new or existing cluster."),
        "exec": ("launch:exec_task", "Run a task or command on a cluster, without its setup."),
        "queue": ("jobs:queue", "Show a cluster's jobs."),
        "logs": ("jobs:logs", "Print or follow a job's log."),
        "cancel": ("jobs:cancel", "Cancel jobs."),
    },
    "Submit and walk away": {
        "jobs": ("managed_jobs:jobs", "Run jobs that are recovered when their machines are lost."),
        "serve": ("serve:serve", "Keep replicas of a server running, behind one endpoint."),
        "bench": ("bench:bench", "Run a task on several candidates, and compare time and cost."),
    },
    "Manage clusters": {
        "status": ("status:status", "Show the clusters, and the managed jobs in progress."),
        "stop": ("lifecycle:stop", "Stop clusters, and keep their disks."),
        "start": ("lifecycle:start", "Start stopped clusters."),
        "down": ("lifecycle:down", "Delete clusters."),
        "autostop": ("lifecycle:autostop", "Stop or delete clusters once they are idle."),
    },
    "Keep track": {
        "dashboard": ("dashboard:dashboard", "Open the dashboard in your browser."),
        "ui": ("dashboard:dashboard", ""),
        "cost-report": ("costs:cost_report", "Show what clusters have cost."),
        "top": ("diagnosing:top", "Show how busy the nodes' CPUs, memory and GPUs are."),
        "events": ("events:events", "Show what has happened, and why."),
        "adopt": ("orphans:adopt", "Take on machines that have no record."),
    },
    "Reach into a cluster": {
        "shell": ("access:shell", "Open a shell, or run one command, on a node."),
        "cp": ("access:cp", "Copy files to or from a node."),
        "forward": ("access:forward", "Make a node's port reachable on this computer."),
        "ssh-proxy": ("access:ssh_proxy", ""),
    },
    "Keep data": {
        "storage": ("storage:storage", "List, delete and copy buckets."),
        "volumes": ("volumes:volumes", "Make, list and delete volumes."),
        "secrets": ("secrets:secrets", "Keep secrets on the server, for tasks to name."),
        "volume": ("volumes:volumes", ""),
    },
    "Plan": {
        "plan": ("plan:plan", "Show where a task would run, and at what price."),
        "gpus": ("gpus:gpus", "Show accelerators and their prices."),
        "show-gpus": ("gpus:show_gpus", ""),
        "validate": ("validate:validate", "Check task files."),
        "schema": ("schema:schema", "Print a JSON Schema for editors."),
    },
    "Share a server": {
        "workspace": ("workspaces:workspace", "Choose and manage workspaces."),
        "users": ("users:users", "Manage who may use the server."),
        "tokens": ("users:tokens", "Make, list and revoke tokens."),
        "audit": ("users:audit", "Show who has done what."),
    },
    "Set up": {
        "check": ("providers:check", "Show which providers can be used."),
        "ssh": ("providers:ssh", "Use your own machines as node pools."),
        "shim": ("shim:shim", "Answer to the name `sky`, as a command and a module."),
        "local": ("local:local", "Run a Kubernetes cluster on this computer."),
        "api": ("api:api", "Manage the server and its requests."),
        "debug-dump": ("diagnosing:debug_dump", "Write what is needed to look into a problem to a file."),
    },
}

_LEFT_OUT = ("status-kubernetes",)
_BROKEN_PIPE = 141
_NO_SUCH_JOB = 102
_ENTRIES = {name: entry for section in COMMANDS.values() for name, entry in section.items()}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name, (_, summary) in _ENTRIES.items() if summary]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _ENTRIES:
            return None
        module, _, function = _ENTRIES[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(f"anysky.cli.commands.{module}"), function)
        gc.enable()
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in _LEFT_OUT and not ctx.resilient_parsing:
            from anysky.spec.left_out import refusal

            raise refusal(args[0])
        if args[0] not in _ENTRIES and not args[0].startswith("-") and not ctx.resilient_parsing:
            from anysky.spec.problems import did_you_mean

            ctx.fail(f"No such command {args[0]!r}. {did_you_mean(args[0], self.list_commands(ctx)) or ''}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(11), text) for name, (_, text) in section.items() if text])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            from anysky.cli.display.interrupts import say_what_goes_on

            say_what_goes_on(ctx, sys.argv[1:])
            ctx.exit(INTERRUPTED)
        except click.Abort as abort:
            if not isinstance(abort.__context__, KeyboardInterrupt):
                raise
            click.echo(err=True)  # at a prompt, so nothing has been asked for
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            _drop_output()
            ctx.exit(_BROKEN_PIPE)


def _drop_output() -> None:
    """Or Python would try again at its exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _change_completion(ctx: click.Context, option: click.Parameter, shell: str | None) -> None:
    if shell is not None:
        from anysky.cli import completion

        (completion.install if option.name == "install_shell_completion" else completion.uninstall)(
            cli, shell
        )
        ctx.exit()


def _print_commit(ctx: click.Context, _option: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        import json
        from importlib.metadata import distribution

        origin = json.loads(distribution("anysky").read_text("direct_url.json") or "{}")
        click.echo(f"anysky, commit {origin.get('vcs_info', {}).get('commit_id', 'unknown')}")
        ctx.exit()


_COMPLETION: dict[str, Any] = {
    "type": click.Choice(["bash", "zsh", "fish", "auto"]),
    "metavar": "SHELL",
    "callback": _change_completion,
    "expose_value": False,
    "is_eager": True,
}


@click.group(
    cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, "-v", "--version", prog_name="anysky")
@click.option(
    "-c", "--commit", is_flag=True, hidden=True, expose_value=False, is_eager=True, callback=_print_commit
)
@click.option(
    "--install-shell-completion", help="Complete commands in bash, zsh, fish or auto.", **_COMPLETION
)
@click.option("--uninstall-shell-completion", help="Remove that completion.", **_COMPLETION)
def cli() -> None:
    """Run tasks on the cheapest capacity among your clouds and your own machines."""


def _mend_standard_streams() -> None:
    """The next socket would take a closed one's place, and a narrow encoding would fail on a name."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115
        elif number:
            stream.reconfigure(errors="replace")


def _output_fault() -> AnyskyError | None:
    try:
        sys.stdout.flush()
    except OSError as error:
        _drop_output()
        return AnyskyError(f"Cannot write to standard output: {error.strerror}.")
    return None


def main() -> None:
    _mend_standard_streams()
    gc.disable()  # until the command is imported: that makes many objects and no garbage
    try:
        cli.main(prog_name="anysky", complete_var="_ANYSKY_COMPLETE")
    except (AnyskyError, OSError, UnicodeError) as error:
        from anysky.cli.display.output import print_error

        print_error(_output_fault() or error)
        sys.exit(_NO_SUCH_JOB if isinstance(error, JobNotFound) else 1)
    finally:
        gc.freeze()  # or Python would spend its exit collecting what is about to vanish anyway
