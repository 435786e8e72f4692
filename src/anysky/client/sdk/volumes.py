"""The SDK's calls for volumes, under SkyPilot's names and arguments."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec

from anysky.api.volumes import VolumeInfo
from anysky.client.calls import reading, volumes
from anysky.client.sdk.results import RequestId
from anysky.errors import InvalidInputError
from anysky.spec.volume_file import read_volume


class Volume:
    """Describes a volume. Arguments are as in a volume file, and `size` reads back as GiB."""

    def __init__(
        self,
        name: str | None = None,
        type: str | None = None,
        infra: str | None = None,
        size: str | int | None = None,
        labels: Mapping[str, str] | None = None,
        use_existing: bool | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        given = {"name": name, "type": type, "infra": infra, "size": size, "use_existing": use_existing}
        spec = read_volume(None, {**given, "labels": labels, "config": config})
        self.name, self.type, self.infra, self.size = spec.name, spec.type, spec.infra, spec.size
        self.labels, self.use_existing, self.config = spec.labels, spec.use_existing, spec.config

    @classmethod
    def from_yaml_config(cls, config: Mapping[str, Any]) -> Self:
        """Makes one from a volume file's data."""
        return cls(**msgspec.to_builtins(read_volume(None, config)))

    def to_yaml_config(self) -> dict[str, Any]:
        """Returns a volume file's data."""
        return {key: value for key, value in vars(self).items() if value}

    def __repr__(self) -> str:
        return f"Volume({', '.join(f'{key}={value!r}' for key, value in self.to_yaml_config().items())})"


def apply(volume: Volume) -> RequestId[None]:
    """Creates the volume, or with `use_existing` adopts one that exists."""
    if not isinstance(volume, Volume):
        raise InvalidInputError(
            f"A Volume is needed, not {type(volume).__name__}.", "Use Volume.from_yaml_config for a dict."
        )
    spec = read_volume(None, volume.to_yaml_config())
    for note in volumes.preview(spec).notes:
        warnings.warn(note, stacklevel=2)
    return RequestId(volumes.apply(spec).request_id)


def ls(refresh: bool = False, names: Sequence[str] | None = None) -> RequestId[list[VolumeInfo]]:
    """Lists volumes, by default all. `refresh` asks the providers first."""
    names = [names] if isinstance(names, str) else names
    return RequestId._resolved(
        [] if names is not None and not names else volumes.listed(names or (), refresh)
    )


def delete(names: Sequence[str], purge: bool = False) -> RequestId[None]:
    """Deletes volumes with their data. It waits for all but the last, whose request it returns."""
    requests = [volumes.delete(name, purge) for name in ([names] if isinstance(names, str) else names)]
    for request in requests[:-1]:
        reading.follow_request(request.request_id, lambda _: None)
    return RequestId(requests[-1].request_id) if requests else RequestId._resolved(None)
