"""From a page's facts to HTML. Whatever a template prints is escaped."""

import datetime
import functools
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from aiohttp import web

from anysky.api import phrases, protocol
from anysky.server.access import browsers
from anysky.server.access.visitors import Visitor
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.state.paging import PAGE_SIZE

if TYPE_CHECKING:
    from jinja2 import Environment

_TONES = {
    "good": "UP READY SUCCEEDED IN_USE ACCEPTED ENABLED ACTIVE DONE",
    "busy": "RUNNING SETTING_UP STARTING PROVISIONING REPLICA_INIT INIT STEP",
    "wait": "PENDING RECOVERING CANCELLING AUTOSTOPPING NOT_READY SHUTTING_DOWN "
    "PREEMPTED LOST DELETING WARNING",
}
_TONE_OF = {status: tone for tone, statuses in _TONES.items() for status in statuses.split()}


class Page:
    def __init__(self, template: str, title: str, /, **facts: Any) -> None:
        self.template, self.title, self.facts = template, title, facts


class PageRoutes(Routes):
    prefix = protocol.DASHBOARD


def render(
    services: Services, request: web.Request, visitor: Visitor | None, page: Page, status: int = 200
) -> web.Response:
    root, config = browsers.root(services), services.process_state.settings.last_good()

    def url(*steps: object, **query: object) -> str:
        asked = "&".join(f"{name}={quote(str(value), safe='')}" for name, value in query.items())
        return "/".join([root, *(quote(str(each), safe="") for each in steps)]) + (
            f"?{asked}" if asked else ""
        )

    def here(**changes: object) -> str:
        """This page, with another query."""
        query = {
            name: str(value)
            for name, value in {**request.query, **changes}.items()
            if value not in (None, "")
        }
        return f"?{request.rel_url.with_query(query).raw_query_string}"

    def may_change(owner: str) -> bool:
        return visitor is not None and (
            visitor.role == "admin" or (visitor.role, visitor.name) == ("user", owner)
        )

    is_team = services.process_state.is_team
    text = (
        _environment()
        .get_template(f"{page.template}.html")
        .render(
            title=page.title,
            section=request.path.removeprefix(protocol.DASHBOARD).strip("/").partition("/")[0],
            asked=request.query,
            visitor=visitor,
            is_team=is_team,
            sso_url=is_team
            and config.get("auth.oidc")
            and f"{root.removesuffix(protocol.DASHBOARD)}{protocol.PREFIX}/auth/browser",
            now=services.world.now(),
            url=url,
            here=here,
            may_change=may_change,
            **page.facts,
        )
    )
    return web.Response(
        body=text.encode(errors="replace"), content_type="text/html", charset="utf-8", status=status
    )


def _tone(status: str) -> str:
    return "bad" if "FAIL" in status.upper() or status == "REFUSED" else _TONE_OF.get(status.upper(), "rest")


def _with_code(text: str) -> str:
    """What a message has between backticks is set as code."""
    from markupsafe import Markup

    parts = enumerate(re.split("`([^`]+)`", text))
    return Markup().join(Markup("<code>%s</code>") % part if index % 2 else part for index, part in parts)


def _utc(moment: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(round(moment), datetime.UTC)


@functools.cache
def _environment() -> "Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__.rpartition(".")[0]),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        latency=lambda seconds: (
            "\N{EN DASH}" if seconds is None else f"{seconds * 1000:,.{int(seconds < 0.01)}f} ms"
        ),
        with_code=_with_code,
        cents=lambda amount: f"${amount:,.2f}",
        duration=phrases.duration,
        ago=phrases.ago,
        counted=phrases.counted,
        tone=_tone,
        utc=_utc,
        figure=lambda number: f"{round(number, 2):,.10g}",
    )
    environment.globals.update(build=protocol.build().replace(" ", "-"), page_size=PAGE_SIZE)
    return environment
