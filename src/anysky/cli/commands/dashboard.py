"""`anysky dashboard`."""

import click

from anysky.api.calls import DashboardPage
from anysky.cli import options
from anysky.cli.display.output import note
from anysky.client.calls import dashboard as opening


@click.command()
@click.option("--print-url", is_flag=True, help="Print a URL that signs you in, and open nothing.")
@options.unused_config_option
def dashboard(print_url: bool) -> None:
    """Open the dashboard in your browser."""
    show("", print_url)


def show(page: DashboardPage, print_url: bool) -> None:
    if not print_url and opening.open_in_browser(page):
        note("The dashboard is opening in your browser. If it does not, use `anysky dashboard --print-url`.")
        return
    if not print_url:
        note("Found no browser. This link signs you in, once, within ten minutes:")
    click.echo(opening.link(page))
