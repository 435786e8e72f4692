"""`anysky gpus`: which accelerators can be had, where, and for how much."""

import math
import re
import sys
from collections.abc import Callable, Sequence

import click

from anysky.api.accelerators import AcceleratorOffer, AcceleratorQuery
from anysky.cli.display.output import note, print_json, print_table
from anysky.cli.display.plan_table import caveat_lines, price_column, print_columns, size_cell
from anysky.cli.display.progress import Progress
from anysky.cli.options import config_option, output_option
from anysky.client.calls.labelling import label_nodes
from anysky.client.calls.planning import accelerator_listing
from anysky.spec.accelerators import parse_accelerator
from anysky.spec.infra import any_if_star, parse_cloud, parse_infra


@click.group()
def gpus() -> None:
    """Show accelerators and their prices."""


def _listing_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        config_option,
        output_option,
        click.option(
            "-v", "--verbose", is_flag=True, help="Show every machine, not one line for each model."
        ),
        click.option("--all-regions", is_flag=True, help="Show every region, not only the cheapest."),
        click.option("--region", hidden=True),
        click.option("--cloud", hidden=True),
        click.option(
            "--infra", help="Only this cloud, cloud/region, cloud/region/zone, k8s/context or ssh/pool."
        ),
        click.option("-a", "--all", "all_models", is_flag=True, help="Show rare models and TPUs too."),
        click.argument("accelerator", metavar="[NAME[:COUNT]]", required=False),
    ):
        command = option(command)
    return command


@gpus.command()
@click.option("-c", "--context", help="The Kubernetes context. Default: the first that is allowed.")
@click.option("--cleanup", is_flag=True, help="Only remove the Jobs that an interrupted run left.")
@click.option("--async", "is_async", is_flag=True, help="Do not wait for the labels.")
@config_option
def label(context: str | None, cleanup: bool, is_async: bool, config_flags: Sequence[str]) -> None:
    """Label Kubernetes nodes with their GPU's model, where no label names it. Exits with 1 if one fails."""
    if cleanup or is_async:
        label_nodes(context, "clean up" if cleanup else "begin", config_flags)
        return note("No labelling Job is left." if cleanup else "Watch `anysky gpus list --infra k8s`.")
    with Progress() as progress:
        progress.step("Asking the nodes for their GPUs")
        nodes = label_nodes(context, "label", config_flags)
    if not nodes:
        return note("No node offers GPUs. Is their maker's device plugin installed?")
    rows = [[node.host, "ok" if node.ok else "failed", node.detail] for node in nodes]
    print_table(["NODE", "STATUS", "GPU"], rows)
    sys.exit(0 if all(node.ok for node in nodes) else 1)


@gpus.command("list")
@_listing_options
def list_gpus(
    accelerator: str | None,
    all_models: bool,
    infra: str | None,
    cloud: str | None,
    region: str | None,
    all_regions: bool,
    verbose: bool,
    output: str,
    config_flags: Sequence[str],
) -> None:
    """List accelerators and their prices, whether or not you have an account with the cloud.

    NAME is a model, such as H100, or the memory of one card, such as 80GB+.
    """
    wanted = parse_accelerator(accelerator) if accelerator else None
    count_is_given = re.search(r":[\s\d.]+$", accelerator or "")
    cloud, region, zone = _place(infra, cloud, region)
    query = AcceleratorQuery(
        accelerator=wanted,
        count=wanted.count if wanted and count_is_given else None,
        cloud=cloud,
        region=region,
        zone=zone,
        all_models=all_models,
        all_regions=all_regions,
    )
    listing = accelerator_listing(query, config_flags)
    if output == "json":
        print_json(_by_model(listing.offers))
    else:
        _print_listing(listing.offers, every_machine=bool(wanted) or verbose or all_regions)
    for text in listing.notes:
        note(text)


show_gpus = click.Command(
    "show-gpus", callback=list_gpus.callback, params=list_gpus.params, help=list_gpus.help, hidden=True
)


def _place(
    infra: str | None, cloud: str | None, region: str | None
) -> tuple[str | None, str | None, str | None]:
    if infra and (cloud or region):
        raise click.UsageError("--infra replaces --cloud and --region. Write --infra CLOUD/REGION.")
    return parse_infra(infra) if infra else (parse_cloud(cloud or "*"), any_if_star(region), None)


def _by_model(offers: Sequence[AcceleratorOffer]) -> dict[str, list[AcceleratorOffer]]:
    models: dict[str, list[AcceleratorOffer]] = {}
    for offer in offers:
        models.setdefault(offer.accelerator_name, []).append(offer)
    return models


def _print_listing(offers: Sequence[AcceleratorOffer], every_machine: bool) -> None:
    hosts = [offer for offer in offers if offer.host]
    rented = [offer for offer in offers if not offer.host]
    if not offers:
        note("No accelerators are on offer there.")
    if hosts:
        _print_hosts(hosts)
    if hosts and rented:
        click.echo()
    if rented and every_machine:
        _print_machines(rented)
    elif rented:
        _print_models(rented)
        note("`anysky gpus list NAME` shows each machine of a model. `--all` includes rare models and TPUs.")


def _print_hosts(offers: Sequence[AcceleratorOffer]) -> None:
    rows = [
        [
            offer.accelerator_name,
            f"{offer.free:g} of {offer.accelerator_count:g}",
            size_cell(offer.device_memory),
            "/".join(part for part in (offer.cloud, offer.region) if part),
            offer.host or "",
            size_cell(offer.cpu_count),
            size_cell(offer.memory),
        ]
        for offer in offers
    ]
    print_table(["GPU", "FREE", "GPU GB", "INFRA", "HOST", "vCPUs", "RAM GB"], rows)


def _print_machines(offers: Sequence[AcceleratorOffer]) -> None:
    print_columns(
        {
            "GPU": [f"{offer.accelerator_name}:{offer.accelerator_count:g}" for offer in offers],
            "GPU GB": [size_cell(offer.device_memory) for offer in offers],
            "CLOUD": [offer.cloud for offer in offers],
            "$/HOUR": price_column([offer.price for offer in offers], [offer.caveat for offer in offers]),
            "SPOT": price_column([offer.spot_price for offer in offers]),
            "vCPUs": [size_cell(offer.cpu_count) for offer in offers],
            "RAM GB": [size_cell(offer.memory) for offer in offers],
            "REGION": [offer.region or "-" for offer in offers],
            "INSTANCE": [offer.instance_type or "-" for offer in offers],
        }
    )
    _print_caveats(offers)


def _print_models(offers: Sequence[AcceleratorOffer]) -> None:
    models = _by_model(offers)
    cheapest = [min(found, key=lambda offer: _per_card(offer) or math.inf) for found in models.values()]
    counts = [sorted({offer.accelerator_count for offer in found}) for found in models.values()]
    print_columns(
        {
            "GPU": list(models),
            "GPU GB": [size_cell(offer.device_memory) for offer in cheapest],
            "FROM $/GPU-HOUR": price_column([_per_card(o) for o in cheapest], [o.caveat for o in cheapest]),
            "ON": [offer.cloud for offer in cheapest],
            "CLOUDS": [str(len({offer.cloud for offer in found})) for found in models.values()],
            "PER MACHINE": [", ".join(f"{count:g}" for count in each) for each in counts],
        }
    )
    _print_caveats(cheapest)


def _per_card(offer: AcceleratorOffer) -> float | None:
    return offer.price and round(offer.price / offer.accelerator_count, 2)


def _print_caveats(offers: Sequence[AcceleratorOffer]) -> None:
    if lines := caveat_lines((offer.cloud, offer.caveat) for offer in offers):
        click.echo("\n" + "\n".join(lines))
