"""Having Kubernetes nodes labelled with their GPU's model."""

from collections.abc import Sequence
from typing import Literal

from anysky.api.labelling import LabelCall
from anysky.api.records import HostInfo
from anysky.client.transport.connection import caller, path, post


def label_nodes(
    context: str | None, action: Literal["label", "begin", "clean up"], config_flags: Sequence[str] = ()
) -> list[HostInfo]:
    call = LabelCall(caller=caller(config_flags), region=context, action=action)
    return post(path("providers", "kubernetes", "labels"), call, list[HostInfo])
