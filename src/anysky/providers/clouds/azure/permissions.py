"""What the login may do, as Azure lists it for a subscription or a resource group."""

import fnmatch

from anysky.providers.clouds.azure.arm import Arm, Camel
from anysky.providers.clouds.azure.settings import Settings
from anysky.providers.errors import BadRequest, CredentialsError

_KEPT_SECONDS = 300
_COMPUTE, _NETWORK = "Microsoft.Compute", "Microsoft.Network"

_ASSIGNING_ROLES = "Microsoft.Authorization/roleAssignments/write"
MAKING_GROUPS = "Microsoft.Resources/subscriptions/resourceGroups/write"
LAUNCHING = (
    *(f"{_COMPUTE}/virtualMachines/{each}" for each in ("read", "write", "delete")),
    *(f"{_COMPUTE}/virtualMachines/{each}/action" for each in ("start", "deallocate")),
    *(f"{_COMPUTE}/disks/{each}" for each in ("read", "write", "delete")),
    *(
        f"{_NETWORK}/{kind}/{each}"
        for kind in ("networkInterfaces", "networkSecurityGroups", "applicationSecurityGroups")
        for each in ("read", "write", "delete")
    ),
)


class _Permission(Camel):
    actions: list[str] = []
    not_actions: list[str] = []


async def lacking(arm: Arm, group: str | None, actions: tuple[str, ...]) -> list[str]:
    """None of them where Azure does not say, since a launch will then find out."""
    scope = f"{arm.subscription}/resourceGroups/{group}" if group else arm.subscription
    try:
        roles = await arm.kept(
            _KEPT_SECONDS, f"{scope}/providers/Microsoft.Authorization/permissions", _Permission
        )
    except (BadRequest, CredentialsError):
        return []
    return [
        action
        for action in actions
        if not any(_has(role.actions, action) and not _has(role.not_actions, action) for role in roles)
    ]


async def may_assign_roles(arm: Arm, settings: Settings) -> bool:
    return not await lacking(arm, settings.given_group, (_ASSIGNING_ROLES,))


def _has(patterns: list[str], action: str) -> bool:
    return any(fnmatch.fnmatchcase(action.lower(), pattern.lower()) for pattern in patterns)
