"""Volumes."""

from anysky.api.records import RequestInfo
from anysky.api.volumes import (
    ApplyVolumeWish,
    DeleteVolumeWish,
    VolumeInfo,
    VolumePreview,
    VolumePreviewCall,
    VolumesCall,
)
from anysky.control.operations import volume_listing, volumes
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes

routes = Routes()


@routes("POST", "/volumes/list", Need.VIEWER)
async def list_volumes(services: Services, body: VolumesCall) -> list[VolumeInfo]:
    """Oldest first. With `refresh`, their providers are asked first."""
    return await volume_listing.volume_infos(services.intake, body)


@routes("POST", "/volumes/preview", Need.USER)
async def preview_volume(services: Services, body: VolumePreviewCall) -> VolumePreview:
    """Where the volume would be, and what it would cost. Creates nothing."""
    return await volumes.preview(services.intake, body.caller, body.volume)


@routes("POST", "/volumes/apply", Need.USER, does="volumes.apply")
async def apply_volume(services: Services, body: ApplyVolumeWish) -> RequestInfo:
    """Makes the volume, or lists one that exists. Applying the same again changes nothing."""
    return await volumes.apply(services.intake, body)


@routes("POST", "/volumes/{name}/delete", Need.USER, does="volumes.delete")
async def delete_volume(services: Services, name: str, body: DeleteVolumeWish) -> RequestInfo:
    """Deletes a volume that no cluster uses. One that anysky did not make is only forgotten."""
    return await volumes.delete(services.intake, name, body)
