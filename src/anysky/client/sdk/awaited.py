"""The id of a call whose result the client itself waits for."""

import os
from collections.abc import Callable
from typing import TypeVar

from anysky.client.sdk.results import RequestId

T = TypeVar("T")
U = TypeVar("U")


class Awaited(RequestId[T]):
    """`get` does the waiting, so it works only in the process that made the call."""

    wait: Callable[[], T]

    @staticmethod
    def by(wait: Callable[[], U]) -> "Awaited[U]":
        request_id = Awaited[U](f"awaited-{os.urandom(8).hex()}")
        request_id.wait = wait
        return request_id
