"""Opens the dashboard."""

import html
import webbrowser

from anysky.api.calls import DashboardCall, DashboardPage
from anysky.client.transport import endpoint
from anysky.client.transport.connection import caller_without_config, path, post
from anysky.home import ensure_home


def link(page: DashboardPage = "") -> str:
    """Signs a browser in as this user, once."""
    given = post(path("dashboard-link"), DashboardCall(caller=caller_without_config(), page=page), str)
    return remote.url + given if (remote := endpoint.remote()) else given


def open_in_browser(page: DashboardPage = "") -> bool:
    """Through a private file, since every user of this computer can read a browser's arguments."""
    file = ensure_home() / "dashboard.html"
    file.touch(mode=0o600)
    file.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(link(page))}">')
    return webbrowser.open(file.absolute().as_uri())


def dashboard(starting_page: str | None = None) -> None:
    """Opens the dashboard in a browser: at its overview, or at `clusters`, `jobs` or `services`."""
    pages: dict[str | None, DashboardPage] = {"clusters": "clusters", "jobs": "jobs", "services": "services"}
    open_in_browser(pages.get(starting_page, ""))
