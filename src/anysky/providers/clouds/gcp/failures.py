"""Google's errors as ours. They come in a reply, or later in the operation that the reply named."""

import re
from typing import Any

from anysky.providers.errors import (
    BadRequest,
    CredentialsError,
    NoCapacity,
    NotReady,
    ProviderError,
    QuotaExceeded,
    RateLimited,
    Scope,
)
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.gcp import CLOUD

Item = dict[str, Any]

# The HTTP status of each google.rpc.Code, in which the TPU API's operations tell of errors.
_STATUSES = {3: 400, 5: 404, 6: 409, 7: 403, 8: 429, 9: 400, 10: 409, 11: 400, 16: 401}
_OUT_OF_STOCK = re.compile(
    r"POOL_EXHAUSTED|STOCKOUT|no more capacity|insufficient.?capacity|not (have )?enough resources"
    r"|resource_availability|reservation.* does not have available",
    re.I,
)
_TOO_OFTEN = re.compile(r"rate_?limit_?exceeded|OPERATION_RATE_EXCEEDED|per minute", re.I)
_OVER_QUOTA = re.compile(r"quota_?exceeded|quota .*(exceeded|exhausted)|reached \w+ limit", re.I)
_ROLLED_BACK = "VM_MIN_COUNT_NOT_REACHED"
_MOST_LETTERS = 400


class Missing(BadRequest):
    """Google itself says that there is no such thing."""


class Exists(BadRequest):
    pass


class Disabled(CredentialsError):
    """The project has not enabled the API."""


def of_reply(reply: Reply) -> ProviderError | None:
    """None unless it is Google's own refusal, so that a proxy's 404 never means that something is gone."""
    error = reply.at("error")
    if not (reply.status >= 400 and isinstance(error, dict) and error.get("code") == reply.status):
        return None
    parts = [*error.get("errors", []), *error.get("details", [])]
    reasons = " ".join(str(part.get("reason", "")) for part in parts)
    failure = _sorted(reply.status, reasons, str(error.get("message") or f"HTTP {reply.status}"))
    if isinstance(failure, RateLimited):
        failure.retry_after = reply.retry_after or failure.retry_after
    # A bulk insert that is known not to fit is refused with a 503. Any other 5xx may have worked.
    is_unclear = reply.status in (408, 499) or (reply.status >= 500 and not isinstance(failure, NoCapacity))
    return None if is_unclear else failure


def of_order(operation: Item) -> ProviderError | None:
    """Of an operation that makes something. Asking again would only get the same operation back."""
    failure = of_operation(operation)
    return ProviderError(failure.message, scope="zone") if isinstance(failure, RateLimited) else failure


def of_operation(operation: Item) -> ProviderError | None:
    """Also for a resize request's status. None unless it failed."""
    error = operation.get("error")
    if not error:
        return None
    if "errors" not in error:
        return _sorted(_STATUSES.get(error.get("code", 0), 500), "", error.get("message", "it failed"))
    # A bulk insert names its own undoing beside the cause.
    first: Item = min(error["errors"], key=lambda each: each.get("code") == _ROLLED_BACK, default={})
    code = first.get("code", "")
    return _sorted(operation.get("httpErrorStatusCode", 400), code, first.get("message") or code)


def _sorted(status: int, reasons: str, message: str) -> ProviderError:
    message = " ".join(message.split())[:_MOST_LETTERS].rstrip(".")
    said = f"{reasons} {message}"
    if denial := _denial(status, reasons, message):
        return denial
    if _TOO_OFTEN.search(said):
        return RateLimited(message)
    if _OUT_OF_STOCK.search(said) or reasons == _ROLLED_BACK:
        return NoCapacity(message)
    if _OVER_QUOTA.search(said):
        # Every cluster needs firewall rules, and a TPU's quota is for one zone.
        scope: Scope = "account" if "'FIREWALLS'" in message else "zone" if " zone " in message else "type"
        return QuotaExceeded(message, "Ask for more under IAM & Admin > Quotas.", scope=scope)
    is_outdated = status == 412 and "fingerprint" in message  # someone else has just changed it
    if is_outdated or re.search("resourceNotReady|RESOURCE_NOT_READY|resourceInUse|RESOURCE_IN_USE", reasons):
        return NotReady(message)
    if status == 409 or "ALREADY_EXISTS" in reasons:
        return Exists(message) if re.search("already.?exists", said, re.I) else NotReady(message)
    if status == 429:
        return NoCapacity(message) if "capacity" in message.lower() else RateLimited(message)
    if status == 403:
        return CredentialsError(message, scope=_denied(message))
    if status == 404:
        return Missing(message, scope="zone")
    if status >= 500:
        return ProviderError(message, scope="zone")
    return BadRequest(message, scope="zone" if re.search(r"\bzones?\b", message) else None)


def _denial(status: int, reasons: str, message: str) -> CredentialsError | None:
    if status == 401:
        return CredentialsError("Google rejects the credentials", CLOUD.set_up)
    if re.search("accessNotConfigured|SERVICE_DISABLED", reasons):
        api = re.search(r"api/([a-z]+\.googleapis\.com)", message)
        hint = f"Run `gcloud services enable {api[1]}`." if api else None
        return Disabled(message.partition(". Enable it")[0], hint, scope=_denied(message))
    # An organization's policies are told of with a 400, a 403 or a 412.
    if "constraints/gcp.resourceLocations" in message or (status == 403 and message.startswith("Location ")):
        return CredentialsError(message, scope="region")
    if "constraints/compute." in message:
        hint = "Set `gcp.use_internal_ips`." if "vmExternalIpAccess" in message else None
        return CredentialsError(message, hint, scope=_denied(message))
    return None


def _denied(message: str) -> Scope:
    """Without TPUs, the project may still have GPUs."""
    return "type" if re.search(r"\btpu\b", message, re.I) else "account"
