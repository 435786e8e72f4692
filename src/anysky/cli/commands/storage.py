"""`anysky storage`."""

import sys

import click

from anysky.api import phrases
from anysky.api.buckets import BucketInfo
from anysky.cli import options
from anysky.cli.display import output
from anysky.cli.display.progress import Progress
from anysky.client.calls import buckets
from anysky.client.transport.connection import own_caller
from anysky.errors import AnyskyError


@click.group()
def storage() -> None:
    """List, delete and copy buckets."""


@storage.command()
@click.option("-v", "--verbose", is_flag=True, help="Also show each bucket's region and last use.")
@options.stacked(options.output_option, options.unused_config_option)
def ls(verbose: bool, **flags: str) -> None:
    """Show the buckets that tasks have named."""
    found = buckets.listing()
    if flags["output"] == "json":
        output.print_json(found)
    elif found:
        _print_buckets(found, verbose)
    else:
        output.note("No task has named a bucket yet.")


def _print_buckets(found: list[BucketInfo], verbose: bool) -> None:
    headers = [
        "NAME",
        "URL",
        "STATUS",
        "SINCE",
        "KEPT",
        "CLUSTERS",
        *(["REGION", "LAST USE"] if verbose else []),
    ]
    output.print_table(headers, [_row(each)[: len(headers)] for each in found])
    for each in found:
        if each.reason:
            output.warn(f"{each.name}: {each.reason}")


def _row(bucket: BucketInfo) -> list[str]:
    kept = "until deleted" if bucket.persistent else "while in use"
    return [
        *(bucket.name, bucket.url, bucket.status, phrases.ago(bucket.launched_at)),
        kept if bucket.created_by_anysky else "always: not made here",
        *(", ".join(bucket.clusters) or "-", bucket.region or "-", bucket.last_use),
    ]


@storage.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="All that `storage ls` shows.")
@options.noted_option("--async/--no-async", why="this waits. After Ctrl-C the server goes on deleting")
@options.stacked(options.yes_option, options.output_option, options.config_option)
def delete(
    names: tuple[str, ...], everything: bool, yes: bool, config_flags: tuple[str, ...], **flags: str
) -> None:
    """Delete buckets, with all their files. One that anysky did not create is only forgotten.

    A NAME may hold wildcards. Exits with 1 if a bucket could not be deleted.
    """
    if bool(names) == everything:
        raise click.UsageError("Name the buckets to delete, or give --all.")
    chosen = buckets.matching(list(names or ["*"]))
    ours = [each.url for each in buckets.listing() if each.name in chosen and each.created_by_anysky]
    if ours:
        output.confirm(f"Delete {', '.join(ours)}, with all the files there?", yes)
    elif not chosen:
        output.note("No bucket matches.")
    results = []
    for name in chosen:
        try:
            with Progress() as progress:
                progress.step(f"Deleting {name}")
                outcome = buckets.delete(name, config_flags)
            output.success(outcome)
            results.append({"name": name, "ok": True, "message": outcome})
        except AnyskyError as error:
            output.print_error(error)
            results.append({"name": name, "ok": False, "message": error.one_line})
    if flags["output"] == "json":
        output.print_json(results)
    sys.exit(0 if all(each["ok"] for each in results) else 1)


@storage.command()
@click.argument("source", type=click.Path())
@click.argument("destination", type=click.Path())
@click.option(
    "--ignore", is_flag=True, help="Leave out what .skyignore or .gitignore names, as a launch does."
)
@options.stacked(options.output_option, options.config_option)
def cp(source: str, destination: str, ignore: bool, config_flags: tuple[str, ...], **flags: str) -> None:
    """Copy a file, or a folder's contents. Each end is a bucket's URL or a local path.

    Only what is missing or differs is sent, so running it again resumes. Nothing is deleted.
    """
    from anysky.client.files import bucket_copies

    with Progress() as progress:
        tally, notes = bucket_copies.copy(
            source, destination, own_caller(config_flags), progress.step, ignoring=ignore
        )
    for note in notes:
        output.warn(note)
    if flags["output"] == "json":
        output.print_json(tally)
    else:
        output.success(f"Copied {bucket_copies.summary(tally)}")
