"""What the credentials must be allowed, for `anysky check`."""

from anysky.providers.clouds.gcp.api import Project
from anysky.providers.clouds.gcp.failures import Disabled
from anysky.providers.clouds.gcp.settings import Settings
from anysky.providers.errors import CredentialsError

# For launch, stop, start, autostop and down.
NEEDED = tuple(
    f"compute.{kind}.{verb}"
    for kind, verbs in {
        "disks": "create setLabels",
        "firewalls": "create delete get update",
        "globalOperations": "get",
        "instances": "create delete get list setLabels setMetadata setTags start stop",
        "networks": "updatePolicy",
        "projects": "get",
        "subnetworks": "list use useExternalIp",
        "zoneOperations": "get list",
    }.items()
    for verb in verbs.split()
)
# With a Shared VPC, these are not needed, or are granted in its host project.
_OF_THE_NETWORK = (
    "compute.firewalls.",
    "compute.networks.",
    "compute.subnetworks.",
    "compute.globalOperations.",
)


async def check_permissions(project: Project, settings: Settings) -> None:
    await project.compute.get(project.path)
    needless: tuple[str, ...] = _OF_THE_NETWORK if settings.is_vpc_shared else ()
    needless += () if settings.public else ("compute.subnetworks.useExternalIp",)
    needed = [each for each in NEEDED if not each.startswith(needless)]
    try:
        held = await project.manager.call(
            "POST", f"{project.path}:testIamPermissions", {"permissions": needed}
        )
    except Disabled:
        return  # Nothing else needs this API, and a launch names what it is refused.
    if lacking := [each for each in needed if each not in held.get("permissions", [])]:
        hint = "docs/providers/gcp.md has a role with all that is needed."
        raise CredentialsError(f"in project {project.id}, the credentials lack {', '.join(lacking)}", hint)
