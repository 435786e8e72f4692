"""What a browser carries for the server. It is sealed: any server can read it, and nobody alter it."""

import base64
import binascii
import time
from typing import TypeVar

import msgspec

from anysky.errors import AnyskyError
from anysky.state.vault import Vault


class SealedState(msgspec.Struct, tag=True):
    until: float


Kind = TypeVar("Kind", bound=SealedState)


def sealed(vault: Vault, state: SealedState) -> str:
    return base64.urlsafe_b64encode(vault.seal(state)).decode().rstrip("=")


def unsealed(vault: Vault, text: str, kind: type[Kind]) -> Kind | None:
    """None unless it is one of ours, of that kind, and has not expired."""
    try:
        state = vault.unseal(base64.urlsafe_b64decode(f"{text.strip()}=="), kind)
    except (AnyskyError, binascii.Error, ValueError, msgspec.DecodeError):
        return None
    return state if state.until > time.time() else None
