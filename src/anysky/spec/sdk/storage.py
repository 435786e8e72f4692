"""`Storage`: a bucket to mount."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from enum import StrEnum
from typing import Any

from anysky.errors import NotSupportedError
from anysky.spec import left_out
from anysky.spec.formats.storage import BUCKET
from anysky.spec.sdk.checking import checked


class StorageMode(StrEnum):
    MOUNT = "MOUNT"
    COPY = "COPY"
    MOUNT_CACHED = "MOUNT_CACHED"


class StoreType(StrEnum):
    S3 = "S3"
    GCS = "GCS"
    AZURE = "AZURE"
    R2 = "R2"
    IBM = "IBM"
    OCI = "OCI"
    NEBIUS = "NEBIUS"
    COREWEAVE = "COREWEAVE"
    VASTDATA = "VASTDATA"
    HF = "HF"
    LOCAL = "LOCAL"
    VOLUME = "VOLUME"


class FileMountType(StrEnum):
    MODEL_CHECKPOINT_RO = "MODEL_CHECKPOINT_RO"
    MODEL_CHECKPOINT_RW = "MODEL_CHECKPOINT_RW"
    DATASET_RO = "DATASET_RO"
    DATASET_RW = "DATASET_RW"


class Storage(left_out.ExplainsAbsence):
    """Describes a bucket. Making one creates and uploads nothing."""

    def __init__(
        self,
        name: str | None = None,
        source: str | Sequence[str] | None = None,
        stores: Sequence[StoreType | str] | None = None,
        persistent: bool = True,
        mode: StorageMode | str = StorageMode.MOUNT,
        sync_on_reconstruction: bool = True,
        *,
        mount_cached_config: Mapping[str, Any] | None = None,
        file_mount_type: FileMountType | str | None = None,
        mount_config: Mapping[str, Any] | None = None,
    ) -> None:
        if not sync_on_reconstruction:
            raise left_out.refusal("sync_on_reconstruction=False")
        self.name = name
        self.source = source
        self.stores = list(stores or ())
        self.persistent = persistent
        self.mode = mode
        self.file_mount_type = file_mount_type
        config = {"mount_cached": mount_cached_config, "mount": mount_config}
        self._config: dict[str, Any] = {key: value for key, value in config.items() if value}
        self.to_yaml_config()

    @classmethod
    def from_yaml_config(cls, config: Mapping[str, Any]) -> "Storage":
        """Makes one from an entry of `file_mounts`."""
        fields = checked(BUCKET, config, "Storage", takes_variables=True)
        mode = fields.get("mode", "MOUNT")
        storage = cls(
            fields.get("name"),
            fields.get("source"),
            [StoreType.__members__.get(store.upper(), store)] if (store := fields.get("store")) else None,
            fields.get("persistent", True),
            StorageMode.__members__.get(mode, mode),  # or a `$VARIABLE`
            file_mount_type=fields.get("type"),
        )
        storage._config = fields.get("config", {})
        return storage

    def add_store(self, store_type: StoreType | str) -> None:
        """Names the store for a new bucket. It can have only one."""
        self.stores.append(store_type)

    def to_yaml_config(self) -> dict[str, Any]:
        """Returns an entry of `file_mounts`."""
        if len({store.lower() for store in self.stores}) > 1:
            raise NotSupportedError("A Storage is in one store.", "Make a Storage for each store.")
        fields = {
            "name": self.name,
            "source": self.source,
            "store": self.stores[0] if self.stores else None,
            "persistent": self.persistent,
            "mode": self.mode,
            "type": self.file_mount_type,
            "config": deepcopy(self._config) or None,
        }
        return dict(checked(BUCKET, fields, "Storage", takes_variables=True))

    def __repr__(self) -> str:
        return f"Storage(name={self.name!r}, source={self.source!r}, mode={self.mode})"
