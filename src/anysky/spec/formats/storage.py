"""A task's `file_mounts` and `volumes`, and volume files."""

import posixpath
from typing import Any

from anysky.errors import InvalidInputError
from anysky.spec.formats.resources import DISK_FIELDS
from anysky.spec.formats.values import INFRA, LABELS, SIZE, WORD
from anysky.spec.names import check_volume_name
from anysky.spec.problems import quoted
from anysky.spec.records import Faults, Field, Record
from anysky.spec.shapes import BOOL, TEXT, Either, ListOf, MapOf, Scalar, Shorthand, choice, integer, spelled
from anysky.spec.storage import STORE_OF_SCHEME, STORES, store_of_scheme, url_scheme
from anysky.spec.units import parse_choice
from anysky.spec.volumes import VOLUME_TYPES


def _check_source(source: str) -> None:
    if not source.strip():
        raise InvalidInputError("The source is empty.", "Give a local path or a bucket's URL.")
    if (scheme := url_scheme(source)) and not store_of_scheme(scheme):
        hint = f"Use a local path, or one of {', '.join(f'{known}://' for known in STORE_OF_SCHEME)}."
        raise InvalidInputError(f"{quoted(scheme + '://')} is not a kind of bucket.", hint)


def _parse_store(text: str) -> str:
    name = text.strip().lower()
    return name if store_of_scheme(name) == name else parse_choice(text, STORES)


def _check_mount_path(path: str) -> None:
    if not path.strip() or url_scheme(path):
        hint = "The key is the path on the node, and the value is where its files come from."
        raise InvalidInputError(f"{quoted(path)} is not a path on the node.", hint)


def _bucket_rule(bucket: dict[str, Any]) -> Faults:
    source = bucket.get("source")
    if isinstance(source, list) and any(map(url_scheme, source)):
        yield ("source",), "A list holds local paths only. Give each bucket a mount of its own."
    store = store_of_scheme(url_scheme(source) or "") if isinstance(source, str) else None
    if store and bucket.get("store", store) != store:
        yield ("store",), f"The source is in {store}, not {bucket['store']}. Remove `store`."
    if "type" in bucket and bucket.get("mode") != "MOUNT_CACHED":
        yield ("type",), "This preset needs `mode: MOUNT_CACHED`."


def _volume_mount_rule(volume: dict[str, Any]) -> Faults:
    if not volume.keys() & {"name", "size", "host_path"}:
        yield (), "Give the `name` of a volume, the `size` of a new one, or a `host_path`."
    elif "size" not in volume:
        for key in sorted(volume.keys() & {"type", "labels", "config"}):
            yield (key,), "This is for a volume that is made with the cluster, and so goes with `size`."


def _check_volume_path(path: str) -> None:
    _check_mount_path(path)
    if posixpath.normpath(path) in ("/", "//", "~", ".", "~/sky_workdir") or ".." in path.split("/"):
        raise InvalidInputError(f"A volume cannot be mounted at {quoted(path)}.", "Name a folder of its own.")


def _check_sub_path(path: str) -> None:
    if not path.strip() or path.startswith("/") or ".." in path.split("/") or not path.isprintable():
        raise InvalidInputError(f"{quoted(path)} is not a folder within the volume.", "Write it as a/b.")


def _check_host_path(path: str) -> None:
    if not path.startswith(("/", "$")) or not path.isprintable():
        raise InvalidInputError(f"{quoted(path)} is not an absolute path.", "Start it with / or a variable.")


_SOURCE = spelled(_check_source, "./data", "s3://bucket/path")
STORE = Scalar("a store's name", {"type": "string", "examples": list(STORES)}, _parse_store)
_READ_ONLY = Field(BOOL, "Mount the bucket read-only. Default: false.")
MOUNT_CACHED = Record(
    {
        "transfers": Field(integer(1), "How many files upload at once. Default: 4."),
        "vfs_read_chunk_streams": Field(integer(0), "How many chunks of a file are read at once."),
        "buffer_size": Field(WORD, "The memory buffer for each open file, such as `64M`."),
        "vfs_cache_max_size": Field(WORD, "The most that the cache may hold, such as `100G`."),
        "vfs_read_ahead": Field(WORD, "How far to read ahead into the cache, such as `128M`."),
        "vfs_read_chunk_size": Field(WORD, "The size of the chunks that are read, such as `32M`."),
        "vfs_cache_max_age": Field(WORD, "How long an unused file stays in the cache, such as `1h`."),
        "vfs_write_back": Field(WORD, "How long after it is closed a file is uploaded. Default: 1s."),
        "read_only": _READ_ONLY,
    }
)
_MOUNT = Record(
    {
        "read_only": _READ_ONLY,
        "hf_mount_args": Field(ListOf(TEXT), "Has no effect: `hf://` is always copied."),
    }
)
_BUCKET_CONFIG = Record(
    {
        "mount": Field(_MOUNT, "Options for `mode: MOUNT`."),
        "mount_cached": Field(
            MOUNT_CACHED, "rclone's cache options. They win over `type`, which wins over `data.mount_cached`."
        ),
        **{key: Field(shape, "Not supported: use a `gcp-pd` volume.") for key, shape in DISK_FIELDS.items()},
    }
)
_PRESETS = ("MODEL_CHECKPOINT_RO", "MODEL_CHECKPOINT_RW", "DATASET_RO", "DATASET_RW")
BUCKET = Record(
    {
        "name": Field(WORD, "A bucket, and optionally a path in it. It is created if it is missing."),
        "source": Field(
            Either(_SOURCE, ListOf(_SOURCE)),
            "The URL of a bucket that exists, or local paths to upload into `name`.",
        ),
        "store": Field(
            STORE, "Where a new bucket is created. Default: the store of `source`, or of the task's cloud."
        ),
        "mode": Field(
            choice("MOUNT", "COPY", "MOUNT_CACHED"), "How the files reach the node. Default: MOUNT."
        ),
        "persistent": Field(BOOL, "Keep the bucket after the task. Default: true."),
        "type": Field(
            choice(*_PRESETS),
            "A preset for `MOUNT_CACHED`. `MODEL_CHECKPOINT_*` reads 16 streams of 32 MB, `DATASET_*` one "
            "of 8 MB. `_RO` is read-only, and `_RW` uploads 8 or 16 files at once.",
        ),
        "config": Field(_BUCKET_CONFIG, "Options for the mount."),
    },
    rule=_bucket_rule,
)
FILE_MOUNTS = MapOf(Either(_SOURCE, BUCKET), key=_check_mount_path)

_VOLUME_TYPE = choice(*VOLUME_TYPES)
_VOLUME_LABELS = Field(LABELS, "Labels or tags for the volume.")
_VOLUME_CONFIG = Field(
    Record(
        {
            "storage_class_name": Field(TEXT, "For `k8s-pvc`: the storage class. Default: the cluster's."),
            "namespace": Field(WORD, "On Kubernetes: the namespace, which must be that of the pods."),
            "host_path": Field(WORD, "For `k8s-hostpath` and `folder`: the folder on the host."),
            "host": Field(WORD, "For a `folder` on `ssh`: its host, if the pool has several."),
            "disk_tier": Field(
                DISK_FIELDS["disk_tier"], "A cloud disk's speed. Default: low on AWS, and medium on GCP."
            ),
            "disk_type": Field(WORD, "For `gcp-pd`: a type such as `hyperdisk-balanced`."),
            "cleanup_on_deletion": Field(
                BOOL, "For `k8s-hostpath`: empty the folder on every node at deletion. Default: false."
            ),
            "access_mode": Field(
                choice("ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany"),
                "For `k8s-pvc`: who may mount it at once. Default: ReadWriteOnce.",
            ),
        }
    ),
    "Settings that depend on the type.",
)
_VOLUME_MOUNT = Record(
    {
        "name": Field(WORD, "A volume that exists."),
        "sub_path": Field(spelled(_check_sub_path, "runs/1"), "The folder within it to mount."),
        "size": Field(SIZE, "The size of a volume that lives as long as the cluster."),
        "host_path": Field(spelled(_check_host_path, "/scratch/$USER"), "A folder of the host, on Slurm."),
        "mode": Field(
            choice("ro", "rw"), "Read-only or writable. Default: ro for a `host_path`, and otherwise rw."
        ),
        "type": Field(_VOLUME_TYPE, "With `size`: the volume's kind. Default: the provider's first."),
        "labels": _VOLUME_LABELS,
        "config": _VOLUME_CONFIG,
    },
    apart=[("host_path", "name"), ("host_path", "size"), ("name", "size")],
    rule=_volume_mount_rule,
)
VOLUME_MOUNTS = MapOf(
    Either(Shorthand(WORD, lambda name: {"name": name}), _VOLUME_MOUNT), key=_check_volume_path
)

VOLUME = Record(
    {
        "name": Field(
            spelled(check_volume_name, "data"), "Tasks mount the volume by this name.", required=True
        ),
        "type": Field(_VOLUME_TYPE, "The kind of volume, such as k8s-pvc.", required=True),
        "infra": Field(INFRA, "Where the volume is."),
        "size": Field(SIZE, "The volume's size."),
        "use_existing": Field(BOOL, "Adopt a volume that exists instead of creating one. Default: false."),
        "labels": _VOLUME_LABELS,
        "config": _VOLUME_CONFIG,
    }
)
