"""Volumes, where SkyPilot's users look for them."""

from anysky.api.volumes import VolumeStatus
from anysky.client.sdk.volumes import Volume, apply, delete, ls

__all__ = ["Volume", "VolumeStatus", "apply", "delete", "ls"]
