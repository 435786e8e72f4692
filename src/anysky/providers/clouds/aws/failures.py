"""What AWS's errors mean. The codes are those of the EC2 API reference; the service model lists none."""

import re
from typing import Any

from anysky.providers.errors import (
    BadRequest,
    CredentialsError,
    NoCapacity,
    NotReached,
    NotSetUp,
    ProviderError,
    QuotaExceeded,
    RateLimited,
    Scope,
    UnknownOutcome,
)
from anysky.storage.aws_sources import RENEW

POLICY = "docs/providers/aws.md gives the IAM policy that anysky needs."

_DENIED = ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException")
_EXPIRED = ("ExpiredToken", "ExpiredTokenException", "RequestExpired")
_REJECTED = (
    *("AuthFailure", "InvalidClientTokenId", "SignatureDoesNotMatch", "UnrecognizedClientException"),
    *("IncompleteSignature", "MissingAuthenticationToken"),
)
_THROTTLED = ("RequestLimitExceeded", "Throttling", "ThrottlingException", "RequestThrottled")
# EC2 sends some of these with status 500, yet they promise that nothing was made.
_REFUSALS: list[tuple[str, type[ProviderError], Scope]] = [
    (r"Insufficient\w*Capacity\w*|UnfulfillableCapacity|SpotMaxPriceTooLow", NoCapacity, "zone"),
    (r"ReservationCapacityExceeded", NoCapacity, "offer"),
    (r"InsufficientFreeAddressesInSubnet", QuotaExceeded, "zone"),
    (r"(Vcpu|Instance)LimitExceeded|MaxSpotInstanceCountExceeded", QuotaExceeded, "type"),
    # Disks, rules and the like depend on the task, so other launches must not go by them.
    (r"\w*(Limit|Count)Exceeded", QuotaExceeded, "offer"),
    (r"OptInRequired|PendingVerification", CredentialsError, "region"),
    (r"Blocked", CredentialsError, "account"),
    (r"Unsupported", BadRequest, "zone"),
]


class Forbidden(CredentialsError):
    """Good credentials, but a policy says no. Policies often differ by region."""

    scope: Scope = "region"


def code_of(error: ProviderError) -> str:
    """AWS's own code, if the error came from a reply."""
    reply = getattr(error.__cause__, "response", None) or {}
    return str(reply.get("Error", {}).get("Code", ""))


def is_read(operation: str) -> bool:
    return operation.startswith(("Describe", "Get"))


def no_credentials() -> CredentialsError:
    return NotSetUp(
        "no AWS credentials were found",
        "Run `aws configure` or `aws sso login`, or set AWS_PROFILE. On EC2, `anysky check` tries its role.",
    )


def unanswered(operation: str, cause: str) -> ProviderError:
    kind = NotReached if is_read(operation) else UnknownOutcome
    return kind(f"AWS gave no answer to {operation}: {cause}")


def from_reply(service: str, operation: str, reply: dict[str, Any]) -> ProviderError:
    details, status = reply.get("Error", {}), reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    code = str(details.get("Code") or status)
    text = " ".join(str(details.get("Message") or "").partition("Encoded authorization")[0].split())
    said = f"{text.rstrip('.')} ({code})" if text else code
    if code in _THROTTLED or status == 429:
        return RateLimited(said)
    if code in _DENIED:
        return Forbidden(f"the credentials lack permission for {service}:{operation}: {said}", POLICY)
    if code in _EXPIRED:
        return CredentialsError(f"the AWS credentials have expired: {said}", RENEW)
    if code in _REJECTED:
        # A region that the account has not enabled rejects good credentials too.
        scope: Scope = "account" if service == "sts" else "region"
        return CredentialsError(f"AWS does not accept the credentials: {said}", scope=scope)
    for pattern, kind, scope in _REFUSALS:
        if re.fullmatch(pattern, code):
            hint = "Ask for more in the Service Quotas console." if "LimitExceeded" in code else None
            return kind(said, hint, scope=scope)
    # A bare status is the work of something between us and AWS.
    return unanswered(operation, said) if status >= 500 or code.isdigit() else BadRequest(said)
