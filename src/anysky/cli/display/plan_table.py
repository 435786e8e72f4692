"""Shows a plan: the best offer of each cloud, why the others have none, and where a job's tasks go."""

import itertools
import shutil
import textwrap
from collections.abc import Iterable, Sequence

import click

from anysky.api.phrases import counted
from anysky.api.plans import Offer, Placement, Plan, TaskPlan, dollars
from anysky.cli.display.output import note, print_table

_MOST_REASONS = 8
_MOST_TASKS = 3  # of more, only the placement is shown
_CHOSEN = "*"
_DOUBTED = "?"


def print_plan(plan: Plan, *, err: bool = False) -> None:
    shown = [task for task in plan.tasks if len(plan.tasks) <= _MOST_TASKS or not task.offers]
    for index, task in enumerate(shown):
        if index:
            click.echo(err=err)
        _print_task(task, err)
    if len(shown) > 1 and plan.total_cost is not None:
        click.echo(f"\nAll {len(plan.tasks)} tasks together: {dollars(plan.total_cost)} an hour.", err=err)
    placement = plan.placement
    if placement and (len(plan.tasks) > 1 or placement.tasks[0].is_estimated):
        click.echo(
            "\n" * bool(shown) + click.style(f"Placement for the least {placement.minimize}", bold=True),
            err=err,
        )
        _print_placement(plan, placement, err)
    if plan.notes:
        click.echo(err=True)
    for text in plan.notes:
        note(text)


def size_cell(value: float | None) -> str:
    return "-" if value is None else f"{round(value, 1):g}"


def price_column(prices: Sequence[float | None], caveats: Sequence[str | None] = ()) -> list[str]:
    """Right-aligned on the decimal point, with cents, or four places where cents would hide a difference."""
    places = 4 if any(price and price < 1 and round(price, 2) != price for price in prices) else 2
    cells = ["-" if price is None else f"{price:,.{places}f}" for price in prices]
    width = max(map(len, cells), default=0)
    marked = itertools.zip_longest(cells, caveats)
    return [cell.rjust(width) + (f" {_DOUBTED}" if caveat else "") for cell, caveat in marked]


def print_columns(columns: dict[str, list[str]], *, err: bool = False) -> None:
    """A table, without the columns that have nothing to say."""
    filled = {title: cells for title, cells in columns.items() if set(cells) != {"-"}}
    print_table(list(filled), [list(row) for row in zip(*filled.values(), strict=True)], err=err)


def caveat_lines(caveats: Iterable[tuple[str, str | None]]) -> list[str]:
    """Footnotes for the prices marked with `?`, from pairs of a cloud and its caveat."""
    return [f"{_DOUBTED} {cloud}: {caveat}." for cloud, caveat in dict.fromkeys(caveats) if caveat]


def _print_task(task: TaskPlan, err: bool) -> None:
    click.echo(click.style(_heading(task), bold=True), err=err)
    shown = _best_of_each_cloud(task.offers)
    if shown:
        click.echo(err=err)
        _print_offers(shown, err)
        click.echo(err=err)
        image = [f"  Image: {shown[0].image}"] if shown[0].image else []
        for line in (_verdict(task), *image, *caveat_lines((offer.cloud, offer.caveat) for offer in shown)):
            click.echo(line, err=err)
    offered = {offer.cloud for offer in shown}
    reasons = task.grouped_rejections(each for each in task.rejected if each.cloud not in offered)
    if shown and len(reasons) > _MOST_REASONS:
        more = len(reasons) - _MOST_REASONS + 1
        reasons[_MOST_REASONS - 1 :] = [f"and {more} more, which `anysky plan -o json` lists"]
    _print_list("Ruled out:", reasons, err)
    _print_list("The nearest that would fit:", task.nearest, err)


def _heading(task: TaskPlan) -> str:
    subject = f"Offers for {task.name}" if task.name else "Offers"
    if not task.offers:
        subject = f"Nothing fits {task.name or 'the task'}"
    nodes = counted(task.num_nodes, "node")
    count = len(task.alternatives)
    request = " or ".join(task.alternatives) if count <= 3 else f"one of {count} alternatives"
    return f"{subject} ({request}, {nodes})" if request else f"{subject} ({nodes})"


def _best_of_each_cloud(offers: Sequence[Offer]) -> list[Offer]:
    """Each pool of hosts is shown, because the user knows them by name."""
    best: dict[tuple[str, str | None], Offer] = {}
    for offer in offers:
        best.setdefault((offer.cloud, None if offer.instance_type else offer.region), offer)
    return list(best.values())


def _print_offers(offers: Sequence[Offer], err: bool) -> None:
    columns = {
        "": [_CHOSEN if offer is offers[0] else "" for offer in offers],
        "CLOUD": [offer.cloud for offer in offers],
        "$/HOUR": price_column([offer.hourly_cost for offer in offers], [offer.caveat for offer in offers]),
        "EGRESS $": price_column([offer.egress_cost for offer in offers]),
        "MARKET": ["spot" if offer.use_spot else "on-demand" for offer in offers],
        "ACCELERATORS": [offer.accelerator_label or "-" for offer in offers],
        "vCPUs": [size_cell(offer.cpus) for offer in offers],
        "RAM GB": [size_cell(offer.memory_gb) for offer in offers],
        "REGION": [offer.region or "-" for offer in offers],
        "INSTANCE": [offer.instance_type or "-" for offer in offers],
    }
    if not any(offer.use_spot for offer in offers):
        del columns["MARKET"]
    if not any(offer.egress_cost for offer in offers):
        del columns["EGRESS $"]
    print_columns(columns, err=err)


def _verdict(task: TaskPlan) -> str:
    best, others = task.offers[0], len(task.offers) - 1
    nodes = f" for {task.num_nodes} nodes" if task.num_nodes > 1 else ""
    cost = f"{dollars(best.hourly_cost)} an hour{nodes}, before disks" if best.hourly_cost else "at no cost"
    if best.egress_cost:
        cost += f", plus about {dollars(best.egress_cost)} of egress"
    fallback = f" {counted(others, 'more offer')} to fall back on." if others else ""
    return f"{_CHOSEN} Chosen: {best.infra}, {cost}.{fallback}"


def _print_list(title: str, lines: Sequence[str], err: bool) -> None:
    if not lines:
        return
    click.echo(f"\n{title}", err=err)
    # With no terminal a line stays whole, for grep.
    width = max(shutil.get_terminal_size((10_000, 0)).columns, 60)
    wrapper = textwrap.TextWrapper(width, "  ", "    ", break_long_words=False, break_on_hyphens=False)
    for line in lines:
        click.echo(wrapper.fill(line), err=err)


def _print_placement(plan: Plan, placement: Placement, err: bool) -> None:
    offers, tasks = [task.offers[0] for task in plan.tasks], placement.tasks
    columns = {
        "TASK": [placement.label(position) for position in range(len(tasks))],
        "AFTER": [
            textwrap.shorten(", ".join(map(placement.label, each.depends_on)), 40, placeholder=" ...") or "-"
            for each in tasks
        ],
        "PLACE": ["/".join(filter(None, (offer.cloud, offer.region))) for offer in offers],
        "INSTANCE": [(offer.instance_type or "-") + " (spot)" * offer.use_spot for offer in offers],
        "ACCELERATORS": [offer.accelerator_label or "-" for offer in offers],
        "START": [_duration(each.starts_after) for each in tasks],
        "TIME": [_duration(each.seconds) for each in tasks],
        "$/HOUR": price_column([offer.hourly_cost for offer in offers], [offer.caveat for offer in offers]),
        "COST $": price_column([round(each.cost, 2) for each in tasks]),
    }
    click.echo(err=err)
    print_columns(columns, err=err)
    for line in caveat_lines((offer.cloud, offer.caveat) for offer in offers):
        click.echo(line, err=err)
    # In a large job, only the data that moves is of interest.
    if transfers := [each for each in placement.transfers if each.seconds or len(tasks) <= _MOST_TASKS]:
        columns = {
            "FROM": [placement.label(each.parent) for each in transfers],
            "TO": [placement.label(each.child) for each in transfers],
            "GB": [f"{each.gigabytes:,g}" for each in transfers],
            "TIME": [_duration(each.seconds) for each in transfers],
            "EGRESS $": price_column([round(each.cost, 2) for each in transfers]),
        }
        click.echo(err=err)
        print_columns(columns, err=err)
    egress = f", with {dollars(round(placement.egress_cost, 2))} of egress" if placement.egress_cost else ""
    total = f"about {dollars(round(placement.cost, 2))} and {_duration(placement.seconds)}{egress}"
    click.echo(f"\nIn all: {total}, before disks and start-up.", err=err)


def _duration(seconds: int) -> str:
    if seconds < 60:
        return f"{seconds}s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return (f"{hours}h" if hours else "") + (f"{minutes}m" if minutes else "")
