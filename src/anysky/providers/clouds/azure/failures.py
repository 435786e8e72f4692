"""What Azure's error codes mean. A refusal and a machine that fails later use the same ones."""

import re

from anysky.providers.errors import (
    BadRequest,
    CredentialsError,
    NoCapacity,
    NotReady,
    ProviderError,
    QuotaExceeded,
    UnknownOutcome,
)
from anysky.providers.rest.api import NotFound, message_of
from anysky.providers.rest.wire import Reply

ROLE_HINT = "docs/providers/azure.md has a role with all that anysky needs."

_ABSENT = ("ResourceNotFound", "NotFound", "ResourceGroupNotFound", "ParentResourceNotFound")
_NO_CAPACITY = re.compile(
    r"(Zonal)?Allocation(Failed|TimedOut)|Overconstrained\w*AllocationRequest|SkuNotAvailable"
)
_UNSOLD = re.compile(r"MarketplacePurchaseEligibilityFailed|VMMarketplaceInvalidInput")
_REGION_LIMITS = re.compile(r"\w*PublicIP\w*LimitReached|ResourceCountExceedsLimit\w*|SubnetIsFull", re.I)
_BUSY = re.compile(
    r"RetryableError|AnotherOperationInProgress|ReferencedResourceNotProvisioned|NicReservedForAnotherVm"
    r"|\w*InUse\w*|\w+CannotBeDeleted|OperationPreempted|PrincipalNotFound|ResourceGroupBeingDeleted"
)
_CLOSED_ACCOUNTS = ("ReadOnlyDisabledSubscription", "SubscriptionNotFound", "InvalidSubscriptionId")
_CLOSED_REGIONS = re.compile(r"LocationNotAvailable\w*|RequestDisallowedBy(Azure|Policy)|NoRegisteredProv\w*")


class AlreadyThere(BadRequest):
    """A role was assigned before."""


def by_code(code: str, said: str) -> ProviderError | None:
    said = said or code
    if _NO_CAPACITY.fullmatch(code):
        return NoCapacity(said, scope="type")
    if code == "QuotaExceeded" or (code == "OperationNotAllowed" and "quota" in said.lower()):
        # What follows is a link of a thousand characters.
        return QuotaExceeded(
            said.partition("Submit a request")[0], "Ask for more under Quotas in the portal."
        )
    if code == "OperationNotAllowed" and "corresponding disk in the VM image" in said:
        return BadRequest(said.partition(" This is not")[0], "Raise `disk_size`.", scope="account")
    if _UNSOLD.fullmatch(code):
        return BadRequest(said, "Accept the image's terms: `az vm image terms accept`.", scope="account")
    if _REGION_LIMITS.fullmatch(code):
        return QuotaExceeded(said, scope="region")
    if _CLOSED_REGIONS.fullmatch(code):
        return BadRequest(said, scope="region")
    if code in _CLOSED_ACCOUNTS:
        return CredentialsError(said, "Choose another with `az account set` or AZURE_SUBSCRIPTION_ID.")
    if code in ("MissingSubscriptionRegistration", "SubscriptionNotRegistered"):
        return CredentialsError(said, "Run `az provider register -n NAMESPACE` once.")
    if code in ("AuthorizationFailed", "LinkedAuthorizationFailed"):
        action = re.search(r"action(?:\(s\))? '([^']+)'", said.rpartition("however")[2])
        return CredentialsError(f"the login may not do {action[1]}" if action else said, ROLE_HINT)
    return None


def refusal(reply: Reply) -> ProviderError | None:
    if reply.status < 400:
        return None
    code, said = str(reply.at("error", "code")), message_of(reply)
    if reply.status != 429 and (known := by_code(code, said)):  # a limit on calls has a quota's code
        return known
    if code == "RoleAssignmentExists":
        return AlreadyThere(said)
    if _BUSY.fullmatch(code) or (code == "OperationNotAllowed" and _tells_of_waiting(said)):
        return NotReady(said, reply.retry_after or 2)
    if reply.status == 404 and code in _ABSENT:
        return NotFound(said)
    if reply.status == 404:
        # Only Azure's own word for it proves that something is gone.
        return (
            BadRequest(said) if reply.at("error", "code") else UnknownOutcome(f"Azure answered 404: {said}")
        )
    return None


def _tells_of_waiting(said: str) -> bool:
    return re.search(r"marked for deletion|in progress|is attached to|cannot be deleted", said) is not None
