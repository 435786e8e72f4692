"""The providers' sections of a config file."""

from anysky.errors import InvalidInputError
from anysky.spec.cloud import declared_clouds
from anysky.spec.containers import check_run_options
from anysky.spec.formats.sections import NAMES, Fields, Section, section
from anysky.spec.formats.values import LABELS, SCRIPT, SECONDS, WORD
from anysky.spec.records import Field, Record
from anysky.spec.shapes import (
    ANY_MAP,
    ANYTHING,
    BOOL,
    TEXT,
    Anything,
    Either,
    ListOf,
    MapOf,
    Scalar,
    choice,
    integer,
    number,
    one_or_many,
)
from anysky.spec.units import parse_bool, parse_choice


def _docker_switch(text: str) -> bool | str:
    try:
        return parse_bool(text)
    except InvalidInputError:
        return parse_choice(text, ("ALL", "BUILD", "true", "false"))


_NAME_OR_BY_PATTERN = Either(WORD, MapOf(WORD), ListOf(MapOf(WORD)))
_IDENTITY = {
    "remote_identity": Field(
        choice("LOCAL_CREDENTIALS", "SERVICE_ACCOUNT", "NO_UPLOAD"),
        "`NO_UPLOAD` keeps your key off the nodes, so autostop and autodown need the server to be running.",
    )
}
_NETWORK = {
    "use_internal_ips": Field(
        BOOL, "Give nodes no public address, and connect to their private ones. Default: false."
    ),
    "ssh_proxy_command": Field(
        Either(TEXT, MapOf(TEXT, nullable=True)),
        "As OpenSSH's `ProxyCommand`, with `%h`, `%p` and `%r`. It may be a map by region.",
    ),
}
_VM_CLOUD = {
    **_NETWORK,
    "labels": Field(LABELS, "Tags or labels for all that is created. A task's `labels` win."),
    "capabilities": Field(
        one_or_many(choice("compute", "storage")), "Leave out `compute` to use this cloud only for buckets."
    ),
}
_RESERVATIONS = "Use the account's open reservations first. Default: false."
_PRICING = Field(
    section(
        {
            "cpu": Field(number(), "For each CPU."),
            "memory": Field(number(), "For each GB of memory."),
            "accelerators": Field(MapOf(number()), "For each accelerator, by model."),
        }
    ),
    "US dollars an hour, for plans and cost reports. Default: free.",
)

_AWS: Fields = {
    **_VM_CLOUD,
    "vpc_name": Field(WORD, "The VPC, by its `Name` tag or id. Default: the region's default VPC."),
    "vpc_names": Field(NAMES, "Several VPCs, the preferred one first."),
    "subnet_names": Field(NAMES, "Use only these subnets, by `Name` tag or id, the preferred one first."),
    "security_group_name": Field(
        _NAME_OR_BY_PATTERN,
        "A security group that exists. anysky never changes or deletes it, "
        "so it must admit SSH, the task's ports and itself.",
    ),
    "use_ssm": Field(BOOL, "Connect through Session Manager, and leave port 22 closed. Default: false."),
    "ssh_user": Field(
        WORD, "The user that tasks run as, created if the image lacks it. Default: the image's usual one."
    ),
    "remote_identity": Field(
        _NAME_OR_BY_PATTERN,
        "An instance profile's name or ARN; `SERVICE_ACCOUNT` for an existing profile `skypilot-v1`; "
        "or `LOCAL_CREDENTIALS` to copy the key in use to the nodes. Default: NO_UPLOAD.",
    ),
    "disk_encrypted": Field(BOOL, "Encrypt disks with the account's default key. Default: false."),
    "prioritize_reservations": Field(BOOL, _RESERVATIONS),
    "specific_reservations": Field(
        NAMES, "Use these reservations first, by id. Targeted ones and Capacity Blocks must be named here."
    ),
    "post_provision_runcmd": Field(
        Either(SCRIPT, ListOf(Either(SCRIPT, ListOf(TEXT)))),
        "Commands to run as root on a new node, before anysky logs in.",
    ),
    "enforce_tags": ANYTHING,
}

_FLEX_START = section(
    {
        "run_duration": Field(SECONDS, "After this long, Google deletes the nodes."),
        "provision_timeout": Field(SECONDS, "How long to wait in one zone's queue. Default: 600."),
    }
)
_GCP: Section = (
    {
        "vpc_name": Field(
            WORD,
            "The network. As `PROJECT/NAME`, for a Shared VPC or your own, anysky makes no firewall rules "
            "in it. Default: default.",
        ),
        "subnet_names": Field(NAMES, "Use only these subnets, the preferred one first."),
        "gpu_subnet_names": Field(
            NAMES, "Subnets that exist, one for each GPU network card, with firewall rules of their own."
        ),
        "placement_policy": Field(WORD, "`compact` puts a cluster's machines close together."),
        "managed_instance_group": Field(_FLEX_START, "Get on-demand GPUs and TPUs by flex-start."),
        "enable_gvnic": Field(BOOL, "Use Google's virtual network card. Default: false."),
        "enable_gpu_direct": Field(
            BOOL, "On A3 and A4, add the GPUs' network cards. It needs `gpu_subnet_names`. Default: false."
        ),
    },
    {
        **_VM_CLOUD,
        "force_enable_external_ips": Field(
            BOOL, "With `use_internal_ips`, give nodes a public address all the same. Default: false."
        ),
        "remote_identity": Field(
            _NAME_OR_BY_PATTERN,
            "A service account's name or address, or `default`; `SERVICE_ACCOUNT` for an existing "
            "`skypilot-v1`; `LOCAL_CREDENTIALS` to copy your credentials file to the nodes; or `NO_UPLOAD`.",
        ),
        "prioritize_reservations": Field(BOOL, _RESERVATIONS),
        "specific_reservations": Field(
            NAMES, "Use these reservations first: `NAME`, or `projects/PROJECT/reservations/NAME` if shared."
        ),
    },
)

_AZURE: Section = (
    {
        "vpc_name": Field(
            WORD,
            "A virtual network of yours, by name or id. Nodes join its first ordinary subnet. "
            "Regions without it are skipped.",
        ),
        "remote_identity": Field(
            _NAME_OR_BY_PATTERN,
            "`SERVICE_ACCOUNT` for an identity that anysky makes; `NO_UPLOAD` for none; `LOCAL_CREDENTIALS` "
            "to also copy your `az login`; or a user-assigned identity's name or id, which tasks find in "
            "`AZURE_CLIENT_ID`. Default: SERVICE_ACCOUNT.",
        ),
    },
    {
        **_VM_CLOUD,
        "storage_account": Field(WORD, "The storage account for new containers."),
        "resource_group_vm": Field(
            WORD, "A resource group that exists, for all regions. anysky deletes only its own things in it."
        ),
    },
)

_POD = {
    "pod_config": Field(
        ANY_MAP,
        "`metadata` and `spec`, laid over each pod. "
        "A container with no name or no image is the task's, and others become sidecars.",
    ),
    "custom_metadata": Field(ANY_MAP, "`labels` and `annotations` for every object."),
    "provision_timeout": Field(
        integer(),
        "Seconds to wait for room, or -1 for ever. Default: 10, or 900 with an autoscaler or queue.",
    ),
}
_KUEUE = section(
    {
        "local_queue_name": Field(WORD, "The LocalQueue."),
        "admission_timeout": Field(
            integer(), "Seconds to wait for admission. Default: `provision_timeout` if set, or else a day."
        ),
    }
)
_DOCKER_SIDECAR = Either(
    Scalar("true, false, ALL or BUILD", {"type": ["boolean", "string"]}, _docker_switch),
    section(
        {
            "mode": Field(choice("ALL", "BUILD"), "The same choice, in the map form."),
            "cache_volume": Field(WORD, "Has no effect."),
        }
    ),
)
_ALLOWED_NODES = section(
    {
        "label_selector": Field(LABELS, "Nodes with any of these labels."),
        "names": Field(NAMES, "Nodes with these names."),
        "ips": Field(NAMES, "Nodes with these addresses."),
    }
)
_KUBERNETES_ANYWHERE: Fields = {
    **_POD,
    "remote_identity": Field(
        _NAME_OR_BY_PATTERN,
        "A service account's name; `SERVICE_ACCOUNT` for the namespace's default one; or "
        "`LOCAL_CREDENTIALS` to copy this context's credentials. Default: the pod gets no token.",
    ),
    "kueue": Field(_KUEUE, "Submit through Kueue."),
    "quota": Field(ANY_MAP, "Its `queue` is the same as `kueue.local_queue_name`."),
    "dws": section({"enabled": BOOL, "max_run_duration": WORD}),
    "enable_docker": Field(
        _DOCKER_SIDECAR,
        "`true` or `ALL` runs a privileged Docker engine beside the task, "
        "and `BUILD` rootless BuildKit, at `$BUILDKIT_HOST`. Default: false.",
    ),
    "set_pod_resource_limits": Field(
        ANYTHING,
        "`true` limits CPU and memory to what was requested, and a number to that multiple. Default: false.",
    ),
    "python_image": Field(
        WORD,
        "The image that Python is copied from, for images that have none. It needs glibc 2.33 or later. "
        "Default: python:3.12-slim.",
    ),
}
_KUBERNETES_FILE_ONLY: Fields = {
    "allowed_nodes": Field(_ALLOWED_NODES, "Use only nodes that meet any one of these entries."),
    "namespace": Field(WORD, "The pods' namespace. Default: the context's."),
    "networking": choice("portforward", "nodeport"),
    "ports": Field(
        choice("loadbalancer", "ingress", "nodeport", "podip"),
        "How `resources.ports` are opened. Default: loadbalancer.",
    ),
    "autoscaler": Field(
        choice("gke", "karpenter", "coreweave", "nebius", "generic"),
        "The cluster's autoscaler. Requests are then not limited to the nodes that exist.",
    ),
    "rdma": section({"mode": choice("sriov"), "resource": WORD, "networks": WORD}),
    "high_availability": section({"storage_class_name": WORD}),
    "pricing": _PRICING,
    "auto_mounts": ListOf(ANY_MAP),
    "apt_mirrors": NAMES,
    "post_provision_runcmd": one_or_many(SCRIPT),
    "max_inline_command_length": integer(0),
}
_ALL_OR_SOME = Either(choice("all"), ListOf(WORD))
_KUBERNETES: Section = (
    _KUBERNETES_ANYWHERE,
    {
        **_KUBERNETES_FILE_ONLY,
        "allowed_contexts": Field(_ALL_OR_SOME, "The contexts to try, in order. Default: the current one."),
        "context_configs": Field(
            MapOf(section({**_KUBERNETES_ANYWHERE, **_KUBERNETES_FILE_ONLY})),
            "By context: any of the keys above but `allowed_contexts`, laid over the general ones.",
        ),
    },
)

_SLURM_MAP = MapOf(Anything("sbatch_options", "quota"))
_SLURM: Section = (
    {
        "sbatch_options": Field(
            _SLURM_MAP,
            "Options by their long names, with `true` for a switch. Those that anysky sets or cannot work "
            "with, such as `nodes`, `mem`, `gres`, `output` and `requeue`, are refused.",
        ),
        "quota": Field(_SLURM_MAP, "`account` and `queue`, which are sbatch's `--account` and `--qos`."),
        "cpu_partition": Field(WORD, "The partition for tasks that name none and have no accelerators."),
    },
    {
        "gpu_partition_map": Field(
            MapOf(NAMES), "For each GPU model, the partitions that have it. It is not looked for in others."
        ),
        "container_mounts": Field(
            ANY_MAP,
            "Host folders by their path in the container: `/data: /shared/data`, which is read-only, "
            "or `{host_path: /nvme/$SLURM_JOB_ID, mode: rw}`.",
        ),
        "provision_timeout": Field(
            integer(),
            "Seconds in the queue before the next place is tried, or -1 for ever. "
            "Default: 120, or a day if the task names the partition.",
        ),
        "pricing": _PRICING,
        "cluster_configs": Field(
            MapOf(_SLURM_MAP),
            "By cluster, and in `partition_configs` by partition: any of the keys above, and also `workdir` "
            "(the shared folder, by default your home) and `tmpdir` (`TMPDIR` on the nodes). "
            "Those two may use `$VARIABLES`.",
        ),
        "allowed_clusters": Field(_ALL_OR_SOME, "The clusters to use, in order. Default: all."),
        "submit_as_user": BOOL,
        "username_map": MapOf(WORD),
        "prometheus": section({"url": WORD, "via": WORD}),
        **_IDENTITY,
    },
)

_NEBIUS_FILESYSTEM = Record(
    {
        "filesystem_id": Field(WORD, "The shared filesystem's id.", required=True),
        "attach_mode": Field(choice("READ_WRITE", "READ_ONLY"), "Whether nodes may write to it."),
        "mount_path": Field(TEXT, "Where nodes mount it."),
    }
)
_NEBIUS_REGION = Record(
    {
        "project_id": Field(WORD, "The project. Default: the credentials' own, or the region's oldest."),
        "subnet_id": Field(WORD, "The subnet. Default: the project's oldest."),
        "fabric": Field(WORD, "An InfiniBand fabric. Naming one switches InfiniBand on."),
        "filesystems": Field(ListOf(_NEBIUS_FILESYSTEM), "Shared filesystems to mount."),
    }
)
_NEBIUS: Fields = {
    **_NETWORK,
    **_IDENTITY,
    "tenant_id": Field(
        WORD,
        "The tenant, if the credentials have several. "
        "Default: `~/.nebius/NEBIUS_TENANT_ID.txt`, or the profile's.",
    ),
    "domain": Field(WORD, "The API's host. Default: api.nebius.cloud."),
    "use_static_ip_address": Field(BOOL, "Keep a node's public address while it is stopped. Default: false."),
    "disk_encrypted": Field(
        BOOL, "Encrypt disks of the tiers `low` and `high`. Others always are. Default: false."
    ),
    "use_personal_pricing": Field(BOOL, "Show your contract's prices, and not list prices. Default: true."),
    "region_configs": Field(MapOf(_NEBIUS_REGION), "Settings by region."),
    "security_group_name": Field(_NAME_OR_BY_PATTERN, "A security group of yours. anysky never changes it."),
}

_RUN_OPTIONS = Field(
    one_or_many(Scalar("options for docker run", {"type": "string"}, check_run_options)),
    "Options for `docker run` on any provider, such as `-v /scratch:/scratch`. "
    "They override anysky's own, and apply when the container is created.",
)
_SSH: Fields = {
    "allowed_node_pools": Field(NAMES, "Use only these pools of ssh_node_pools.yaml. Default: all."),
    "context_configs": MapOf(ANY_MAP),
    "max_inline_command_length": integer(0),
    **_IDENTITY,
}
_SCP_SUBNET = Field(
    WORD, "The subnet's name or id. Default: the first by name whose VPC has an internet gateway."
)
_VSPHERE = {
    "template": Field(TEXT, "The template to clone. A task's `image_id` overrides it. Default: anysky."),
    "datastore": Field(TEXT, "Where disks go. Default: the host's datastore with the most free space."),
}
_OCI_REGIONS = Field(
    MapOf(ANY_MAP),
    "Under `default` or a region's name: `compartment_ocid` (else the tenancy), `vcn_subnet` or `vcn_ocid` "
    "for a network of your own, `image_tag_general` and `image_tag_gpu`. Under `default` also "
    "`oci_config_profile`. On a private subnet, nodes are reached at their private addresses.",
)
_VAST = {
    "datacenter_only": Field(BOOL, "Use only hosts in data centers that Vast has certified. Default: false."),
    "create_instance_kwargs": Field(
        ANY_MAP, "Sets `cancel_unavail`, `lang_utf8` or `python_utf8`. Any other name is an error."
    ),
}

PROVIDER_SECTIONS: dict[str, Section] = {
    "docker": ({"run_options": _RUN_OPTIONS}, {}),
    "nvidia_gpus": ({"disable_ecc": BOOL}, {}),
    "aws": ({}, _AWS),
    "gcp": _GCP,
    "azure": _AZURE,
    "kubernetes": _KUBERNETES,
    "ssh": (_POD, _SSH),
    "slurm": _SLURM,
    "nebius": ({}, _NEBIUS),
    "scp": ({}, {"subnet": _SCP_SUBNET, **_IDENTITY}),
    "vsphere": ({}, {**_VSPHERE, **_IDENTITY}),
    "oci": ({}, {"region_configs": _OCI_REGIONS, **_IDENTITY}),
    "vast": (_VAST, _IDENTITY),
}
PROVIDER_SECTIONS |= {name: ({}, _IDENTITY) for name in declared_clouds() if name not in PROVIDER_SECTIONS}
