"""`anysky local up` and `down`: a Kubernetes cluster on this computer."""

import click

from anysky.cli import options
from anysky.cli.display.output import next_steps, note, success
from anysky.cli.display.progress import Progress
from anysky.client.setup import kind

_name_option = click.option("--name", default="anysky", show_default=True, help="The kind cluster's name.")
_unused_options = options.stacked(options.unused_async_option, options.unused_config_option)


@click.group()
def local() -> None:
    """Run a Kubernetes cluster on this computer, with kind. `--infra local` needs none."""


@local.command()
@_name_option
@click.option("--num-nodes", type=click.IntRange(1, 50), default=1, help="How many nodes take pods.")
@click.option(
    "--port-start",
    type=click.IntRange(1024, 65536 - kind.PORT_COUNT),
    default=30000,
    show_default=True,
    help=f"The first of {kind.PORT_COUNT} node ports, which are published on 127.0.0.1.",
)
@options.noted_option(
    "--gpus/--no-gpus", why="the cluster gets no GPUs. This computer's are in `--infra local`"
)
@_unused_options
def up(name: str, num_nodes: int, port_start: int) -> None:
    """Make the cluster, and make it kubectl's current context."""
    if kind.exists(name):
        kind.select(name)
        note(f"The cluster {name} exists already, and is left as it is.")
    else:
        with Progress() as progress:
            progress.step(f"Making the cluster {name}, which takes about a minute")
            kind.create(name, num_nodes, port_start)
    success(f"The current context is {kind.context_of(name)}")
    removal = "anysky local down" + ("" if name == "anysky" else f" --name {name}")
    next_steps([("anysky launch --infra k8s TASK", "run a task there"), (removal, "delete the cluster")])


@local.command()
@_name_option
@_unused_options
def down(name: str) -> None:
    """Delete the cluster, with all that runs in it."""
    if not kind.exists(name):
        note(f"There is no cluster {name}.")
        return
    _take_down_clusters_in(kind.context_of(name))
    kind.delete(name)
    success(f"The cluster {name} is deleted")


def _take_down_clusters_in(context: str) -> None:
    """First, since nothing could confirm afterwards that their pods are gone."""
    from anysky.client.sdk import core

    clusters = core.get(core.status())
    names = [each.name for each in clusters if (each.cloud, each.region) == ("kubernetes", context)]
    for name, request in [(name, core.down(name, purge=True)) for name in names]:
        core.get(request)
        success(f"Cluster {name} is down")
