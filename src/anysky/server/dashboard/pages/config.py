"""The server's config file."""

import contextlib
import os
from pathlib import Path

from msgspec import Struct

from anysky.errors import AnyskyError, NotSupportedError
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.dashboard.rendering import Page, PageRoutes
from anysky.spec.config import user_config_path
from anysky.spec.text import plain_line_ends, read_text

routes = PageRoutes()

_NOT_SHARED = (
    "Servers that share a database each have a file of their own. Change it where they are deployed from."
)


class Edit(Struct):
    text: str
    version: str  # of the text that was shown


@routes("GET", "/config", Need.ADMIN)
async def config_page(services: Services) -> Page:
    from anysky.spec.config_editing import masked

    text, trouble = _text(), None
    try:
        services.process_state.settings.load()
    except AnyskyError as error:
        trouble = error.message
    facts = {"text": masked(text), "shown_version": _version(services, text), "path": _target(services)}
    locked = _NOT_SHARED if services.world.database.is_shared else None
    return Page("config", "Config", trouble=trouble, locked=locked, **facts)


@routes("PUT", "/do/config", Need.ADMIN, does="config.edit")
async def save_config(services: Services, body: Edit) -> None:
    from anysky.spec.config_editing import unmasked

    if services.world.database.is_shared:
        raise NotSupportedError(_NOT_SHARED)
    if body.version != _version(services, original := _text()):
        raise AnyskyError(
            "The file has changed since this page was loaded.", "Copy your changes, and reload."
        )
    text, target = unmasked(plain_line_ends(body.text), original), _target(services).resolve()
    draft = target.with_name(f".{target.name}.draft")
    try:
        draft.touch(mode=0o600)
        draft.write_text(text, encoding="utf-8")
        draft.replace(target)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise AnyskyError(f"Cannot write {target}: {error.strerror}.", "Nothing was changed.") from error
    services.process_state.recall.forget()


def _text() -> str:
    return plain_line_ends(read_text(path)) if (path := user_config_path()) else ""


def _version(services: Services, text: str) -> str:
    return services.world.vault.fingerprint(text.encode())


def _target(services: Services) -> Path:
    """SkyPilot's file is read, and never written."""
    path = Path(os.path.expanduser(user_config_path() or "~/.sky/config.yaml"))
    return services.process_state.home / "config.yaml" if path.parent == Path("~/.sky").expanduser() else path
