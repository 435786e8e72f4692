"""Calls through AWS's SDK, with its errors turned into a provider's."""

import functools
import threading
from typing import Any

from botocore import exceptions, xform_name
from botocore.parsers import ResponseParserError

from anysky.providers.clouds.aws import failures
from anysky.providers.errors import BadRequest, CredentialsError, NotReached
from anysky.storage.aws_logins import AwsLogin
from anysky.storage.aws_sources import Login, Variables
from anysky.storage.bucket import NoCredentials, Unanswered

_KEPT_CLIENTS = 8
_NEVER_SENT = (
    exceptions.EndpointConnectionError,
    exceptions.ConnectTimeoutError,
    exceptions.ProxyConnectionError,
)
_BUILDING = threading.RLock()


class Sdk:
    """Every method blocks, and raises only a provider's errors."""

    def __init__(self, variables: Variables, asks_instance: bool) -> None:
        self._login = AwsLogin(variables, asks_instance)
        self._client = functools.lru_cache(_KEPT_CLIENTS)(self._new_client)

    def login(self) -> Login:
        try:
            login = self._login.current()
        except NoCredentials as error:
            raise CredentialsError(error.message, error.hint) from error
        except Unanswered as error:
            raise NotReached(error.message, scope="account") from error
        if login is None:
            raise failures.no_credentials()
        return login

    def call(self, service: str, region: str, operation: str, arguments: dict[str, Any]) -> dict[str, Any]:
        self.login()
        try:
            with _BUILDING:
                client = self._client(service, region)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise CredentialsError(f"the AWS settings are not usable: {error}") from error
        try:
            reply: dict[str, Any] = getattr(client, xform_name(operation))(**arguments)
        except NoCredentials as error:  # the SDK may renew them for the call
            raise CredentialsError(error.message, error.hint) from error
        except exceptions.ClientError as error:
            raise failures.from_reply(service, operation, error.response) from error
        except _NEVER_SENT as error:
            raise NotReached(f"cannot connect to {client.meta.endpoint_url}") from error
        except exceptions.ParamValidationError as error:
            raise BadRequest(" ".join(str(error).split())) from error
        except (exceptions.BotoCoreError, ResponseParserError, KeyError, ValueError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise NotReached(str(error), "Name your authority in AWS_CA_BUNDLE.") from error
            raise failures.unanswered(operation, _what_broke(error)) from error
        return reply

    def _new_client(self, service: str, region: str) -> Any:
        return self._login.session.create_client(service, region_name=region)


def _what_broke(error: Exception) -> str:
    if isinstance(error, exceptions.ReadTimeoutError):
        return "it timed out"
    return "the connection broke" if isinstance(error, exceptions.BotoCoreError) else "the reply is garbled"
