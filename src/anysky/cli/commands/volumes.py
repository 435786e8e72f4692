"""`anysky volumes`."""

import sys
from fnmatch import fnmatchcase

import click

from anysky.api import phrases
from anysky.api.plans import dollars
from anysky.api.volumes import HOURS_A_MONTH, VolumeInfo
from anysky.cli import options
from anysky.cli.display import output, progress
from anysky.client.calls import volumes as calls
from anysky.errors import AnyskyError, InvalidInputError, VolumeNotFoundError

_names_argument = click.argument("names", metavar="[NAME]...", nargs=-1)


@click.group()
def volumes() -> None:
    """Manage volumes: disks and folders that outlast clusters."""


@volumes.command()
@click.argument("file", metavar="[YAML]", required=False)
@click.option("-n", "--name", help="Tasks mount the volume by this name.")
@click.option(
    "--type", "kind", metavar="TYPE", help="The kind of volume, such as aws-ebs, gcp-pd, k8s-pvc or folder."
)
@click.option("--infra", help="Where it is, such as aws/us-east-1, k8s/CONTEXT, ssh/POOL or local.")
@click.option("--size", help="Its size, such as 100GB.")
@click.option(
    "--use-existing/--no-use-existing", default=None, help="Use one that exists. anysky never deletes it."
)
@options.stacked(options.yes_option, options.async_option, options.config_option, options.workspace_option)
def apply(
    file: str | None,
    name: str | None,
    kind: str | None,
    infra: str | None,
    size: str | None,
    use_existing: bool | None,
    yes: bool,
    is_async: bool,
    config_flags: tuple[str, ...],
) -> None:
    """Make a volume from a file or flags, or adopt one that exists. Flags win over the file."""
    from anysky.spec.volume_file import read_volume

    if file is None and not (name and kind):
        raise InvalidInputError(
            "A volume needs a name and a type.", "Give a YAML file, or --name and --type."
        )
    spec = read_volume(
        file, {"name": name, "type": kind, "infra": infra, "size": size, "use_existing": use_existing}
    )
    with progress.Progress() as asking:
        asking.step("Asking the provider")
        seen = calls.preview(spec, config_flags)
    for text in seen.notes:
        output.note(text)
    if not seen.is_listed:
        price = f", at about {_monthly(seen.hourly_cost)} a month" if seen.hourly_cost else ""
        verb = "Use the existing" if spec.use_existing else "Make"
        output.confirm(f"{verb} volume {spec.name} on {seen.place}{price}?", yes)
    request = calls.apply(spec, config_flags)
    if is_async:
        return progress.announce_async(request)
    progress.await_request(request)
    return output.next_steps(
        [
            (f"volumes: {{/data: {spec.name}}}", "mount it, in a task file"),
            (f"anysky volumes delete {spec.name}", "forget it" if spec.use_existing else "delete it"),
        ]
    )


@volumes.command("ls")
@_names_argument
@click.option("-v", "--verbose", is_flag=True, help="Show more columns.")
@click.option("-r", "--refresh", is_flag=True, help="Ask the providers first.")
@options.stacked(options.output_option, options.unused_config_option)
def list_volumes(names: tuple[str, ...], verbose: bool, refresh: bool, **flags: str) -> None:
    """Show the volumes, what they cost, and which clusters use them. A name may hold wildcards."""
    found = calls.listed(names, refresh)
    if flags["output"] == "json":
        output.print_json(found)
    elif found:
        more = ["USER", "LAST USED", "NAME ON CLOUD"] if verbose else []
        headers = ["NAME", "TYPE", "INFRA", "SIZE", "COST/MONTH", "STATUS", "USED BY", "CREATED", *more]
        output.print_table(headers, (_row(each)[: len(headers)] for each in found))
        for each in (each for each in found if each.error_message):
            output.note(f"{each.name}: {each.error_message}")
    elif not names:
        click.echo("There are no volumes. `anysky volumes apply` makes one.")
    for name in _unmatched(names, found):
        output.warn(f"There is no volume named {name}.")


@volumes.command()
@_names_argument
@click.option("-a", "--all", "everything", is_flag=True, help="All that do not belong to a cluster.")
@click.option("-p", "--purge", is_flag=True, help="Stop listing them even if they cannot be deleted now.")
@options.stacked(options.yes_option, options.async_option, options.unused_config_option)
def delete(names: tuple[str, ...], everything: bool, purge: bool, yes: bool, is_async: bool) -> None:
    """Delete volumes with all their data. One that anysky did not make is only forgotten."""
    if bool(names) == everything:
        raise InvalidInputError("Name the volumes, or give --all, but not both.")
    found = calls.listed(names)
    if missing := _unmatched(names, found):
        raise VolumeNotFoundError(f"There is no volume named {missing[0]}.", "Nothing was deleted.")
    chosen = [each for each in found if each.name in names or not each.is_ephemeral]
    if not chosen:
        return output.note("There are no volumes to delete.")
    own, others = (", ".join(v.name for v in chosen if v.use_existing == kept) for kept in (False, True))
    parts = [own and f"Delete {own}, with all data", others and f"Forget {others}, and keep the data"]
    output.confirm(f"{'? '.join(filter(None, parts))}?", yes, default=False)
    requests, is_done = [], True
    for volume in chosen:
        try:
            requests.append(calls.delete(volume.name, purge))
        except AnyskyError as error:
            output.print_error(error)
            is_done = False
    for request in requests:
        try:
            (progress.announce_async if is_async else progress.await_request)(request)
        except AnyskyError as error:
            output.print_error(error)
            is_done = False
    sys.exit(0 if is_done else 1)


def _unmatched(names: tuple[str, ...], found: list[VolumeInfo]) -> list[str]:
    return [name for name in names if not any(fnmatchcase(each.name, name) for each in found)]


def _monthly(hourly_cost: float) -> str:
    return dollars(round(hourly_cost * HOURS_A_MONTH, 2))


def _row(volume: VolumeInfo) -> list[object]:
    infra = "/".join(filter(None, (volume.cloud, volume.region, volume.zone)))
    return [
        volume.name,
        volume.type + " (existing)" * volume.use_existing + " (ephemeral)" * volume.is_ephemeral,
        infra + (f" ({volume.host})" if volume.host else ""),
        f"{volume.size} GB" if volume.size else "-",
        _monthly(volume.hourly_cost) if volume.hourly_cost else "-",
        volume.status,
        ", ".join(volume.usedby_clusters) or "-",
        phrases.ago(volume.launched_at),
        volume.user_name,
        phrases.ago(volume.last_attached_at),
        volume.name_on_cloud or "-",
    ]
