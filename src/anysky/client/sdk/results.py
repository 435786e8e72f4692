"""What the SDK's calls return."""

import os
from typing import Generic, TypeVar

from msgspec import Struct, structs

from anysky.api.records import ClusterInfo
from anysky.spec.sdk import Resources

T = TypeVar("T")
U = TypeVar("U")


class RequestId(str, Generic[T]):
    """A string to give to `get`. A call that only reads is answered at once: its id carries the answer."""

    result: tuple[T] | None = None

    @staticmethod
    def _resolved(value: U) -> "RequestId[U]":
        request_id = RequestId[U](f"answered-{os.urandom(8).hex()}")
        request_id.result = (value,)
        return request_id


class ClusterHandle(Struct, frozen=True, kw_only=True):
    """A cluster, as it was when the call resolved."""

    cluster_name: str
    launched_nodes: int
    head_ip: str | None
    info: ClusterInfo

    @classmethod
    def _of(cls, info: ClusterInfo) -> "ClusterHandle":
        return cls(cluster_name=info.name, launched_nodes=info.nodes, head_ip=info.head_ip, info=info)

    @property
    def launched_resources(self) -> Resources:
        info = self.info
        place = "/".join(filter(None, (info.cloud, info.region, info.zone))) or None
        return Resources(
            infra=place,
            instance_type=info.instance_type,
            accelerators=info.accelerators,
            use_spot=info.use_spot,
        )

    def get_cluster_name(self) -> str:
        """Returns `cluster_name`."""
        return self.cluster_name


class ClusterRecord(ClusterInfo, kw_only=True):
    handle: ClusterHandle

    @classmethod
    def _of(cls, info: ClusterInfo) -> "ClusterRecord":
        return cls(**structs.asdict(info), handle=ClusterHandle._of(info))


# The job's id, None if the task had nothing to run, and the cluster, None after a dry run.
Launched = tuple[int | None, ClusterHandle | None]
