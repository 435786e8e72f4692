"""A login for Amazon's image registry from the caller's AWS credentials, on whichever machine pulls."""

import base64

from anysky.agent.containers.engine import Login
from anysky.providers.batching import Memo
from anysky.providers.clouds.aws import failures
from anysky.providers.clouds.aws.api import Connection
from anysky.providers.containers import registry_logins
from anysky.providers.contract import Account, Context, GroupSpec
from anysky.storage import aws_sources

_KEPT_SECONDS = 3600  # of the twelve hours that a token lasts
_OPERATION = "GetAuthorizationToken"


async def login_for(group: GroupSpec, account: Account, context: Context) -> Login | None:
    """None unless the task asks for one, and its image is in that registry."""
    given, image = group.fittings.registry, registry_logins.named_image(group)
    if given is None or image is None or (region := given.ecr_region) is None:
        return None
    if (server := registry_logins.registry_of(image)) != given.address.partition("/")[0]:
        return None
    memo: Memo = context.cache.setdefault("ecr-tokens", Memo())
    key = (aws_sources.fingerprint(account.variables), region)
    username, password = await memo.get(key, _KEPT_SECONDS, lambda: _token(account.variables, region))
    return {"server": server, "username": username, "password": password}


async def _token(variables: dict[str, str], region: str) -> tuple[str, str]:
    has_role = aws_sources.is_on_ec2(variables)
    if not (has_role or aws_sources.has_sign_of_credentials(variables)):
        raise failures.no_credentials()
    reply = await Connection(variables, has_role).region(region).call(_OPERATION, service="ecr")
    try:
        token = base64.b64decode(reply["authorizationData"][0]["authorizationToken"])
        username, password = token.decode().split(":", 1)
    except (LookupError, ValueError):
        raise failures.unanswered(_OPERATION, "the reply has no token") from None
    return username, password
