"""Asking about volumes, and for them. A wish returns as soon as it is stored."""

from collections.abc import Sequence

from anysky.api.records import RequestInfo
from anysky.api.volumes import (
    ApplyVolumeWish,
    DeleteVolumeWish,
    VolumeInfo,
    VolumePreview,
    VolumePreviewCall,
    VolumesCall,
)
from anysky.client.transport.connection import caller, caller_without_config, new_request_id, path, post
from anysky.spec.storage import VolumeSpec


def listed(names: Sequence[str] = (), refresh: bool = False) -> list[VolumeInfo]:
    call = VolumesCall(caller=caller_without_config(), names=list(names), refresh=refresh)
    return post(path("volumes", "list"), call, list[VolumeInfo])


def preview(volume: VolumeSpec, config_flags: Sequence[str] = ()) -> VolumePreview:
    call = VolumePreviewCall(caller=caller(config_flags), volume=volume)
    return post(path("volumes", "preview"), call, VolumePreview)


def apply(volume: VolumeSpec, config_flags: Sequence[str] = ()) -> RequestInfo:
    wish = ApplyVolumeWish(caller=caller(config_flags), request_id=new_request_id(), volume=volume)
    return post(path("volumes", "apply"), wish, RequestInfo)


def delete(name: str, purge: bool) -> RequestInfo:
    wish = DeleteVolumeWish(caller=caller_without_config(), request_id=new_request_id(), purge=purge)
    return post(path("volumes", name, "delete"), wish, RequestInfo)
