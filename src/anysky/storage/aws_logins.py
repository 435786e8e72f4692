"""AWS's standard credential chain, fed from a caller's variables in place of the process's.

Buckets and machines sign in by it alike. It needs the SDK, so it is imported on first use.
"""

import functools
import re
import subprocess
import threading
from typing import Any

import botocore.session
from botocore import configprovider, credentials, exceptions, loaders, utils
from botocore.config import Config
from botocore.parsers import ResponseParserError

from anysky.storage import aws_sources
from anysky.storage.aws_sources import RENEW, Login
from anysky.storage.bucket import NoCredentials, Unanswered
from anysky.version import __version__

_HELPER_SECONDS = 60
# A retry that the SDK hid could repeat a call whose outcome the reconciler must know to be unknown.
_CLIENT_CONFIG = Config(
    retries={"mode": "standard", "total_max_attempts": 1},
    connect_timeout=5,
    read_timeout=30,
    user_agent_extra=f"anysky/{__version__}",
)
_UNREACHED = (exceptions.ConnectionError, exceptions.HTTPClientError, ResponseParserError)
# One for all sessions, since EC2's model takes tens of megabytes.
_LOADER = loaders.create_loader()


class AwsLogin:
    def __init__(self, variables: aws_sources.Variables, asks_instance: bool) -> None:
        self._variables = {name: value for name, value in variables.items() if value}
        self._asks_instance = asks_instance
        self._resolving = threading.Lock()
        self.session: Any = None  # the SDK's, once `current` has answered

    def current(self) -> Login | None:
        """None if no source has credentials. It blocks, and renews them if they are about to expire."""
        try:
            with self._resolving:
                self.session = self.session or _Session(self._variables, self._asks_instance)
                found = self.session.get_credentials()
            if found is None:
                return None
            key = found.get_frozen_credentials()
        except NoCredentials:
            raise
        except _UNREACHED as error:
            raise Unanswered(f"cannot renew the AWS credentials: {error}") from error
        except Exception as error:  # programs, files and token caches fail in ways of their own
            raise _unusable(error) from error
        region = self.session.get_config_variable("region") or "us-east-1"
        return Login(key.access_key, key.secret_key, key.token, found.method, region)


def _unusable(error: Exception) -> NoCredentials:
    text = " ".join(str(error).split())
    if re.search("expired|Error loading SSO Token|reauthenticate", text, re.IGNORECASE):
        return NoCredentials(f"the AWS credentials have expired ({text})", RENEW)
    return NoCredentials(f"the AWS credentials cannot be loaded: {text}")


class _Session(botocore.session.Session):  # type: ignore[misc]
    def __init__(self, variables: dict[str, str], asks_instance: bool) -> None:
        super().__init__()
        self._variables = variables
        self.register_component("data_loader", _LOADER)
        chains = configprovider.ConfigChainFactory(self, environ=variables)
        store = self.get_component("config_store")
        for name, (key, names, default, convert) in configprovider.BOTOCORE_DEFAUT_SESSION_VARIABLES.items():
            store.set_config_provider(name, chains.create_config_chain(name, names, key, default, convert))
        self.set_config_variable("config_file", aws_sources.config_file(variables))
        self.set_config_variable("credentials_file", aws_sources.credentials_file(variables))
        if region := variables.get("AWS_REGION"):
            self.set_config_variable("region", region)
        self._takes_endpoints = not self.get_config_variable("ignore_configured_endpoint_urls")
        self.set_config_variable("ignore_configured_endpoint_urls", True)
        self.set_default_client_config(_CLIENT_CONFIG)
        self.register_component("credential_provider", _Chain(self, variables).resolver(asks_instance))

    def create_client(self, service_name: str, **options: Any) -> Any:
        if self._takes_endpoints:
            options["endpoint_url"] = configprovider.ConfiguredEndpointProvider(
                self.full_config, self.get_scoped_config(), service_name, environ=self._variables
            ).provide()
        return super().create_client(service_name, **options)


class _Chain:
    """The SDK's own sources, in its own order."""

    def __init__(self, session: Any, variables: dict[str, str]) -> None:
        self._session = session
        self._variables = variables
        self._profile = session.get_config_variable("profile") or "default"
        self._region = session.get_config_variable("region") or "us-east-1"

    def resolver(self, asks_instance: bool) -> Any:
        keys = credentials.EnvProvider(environ=self._variables)
        container = credentials.ContainerProvider(environ=self._variables)
        instance = self._instance_role()
        assumed_role = credentials.AssumeRoleProvider(
            load_config=lambda: self._session.full_config,
            client_creator=self._client,
            cache={},
            profile_name=self._profile,
            prompter=_refuse_to_prompt,
            credential_sourcer=credentials.CanonicalNameCredentialSourcer([keys, container, instance]),
            profile_provider_builder=self,
        )
        chain = [keys, assumed_role, self._web_identity(), *self.providers(self._profile), container]
        return credentials.CredentialResolver([*chain, instance] if asks_instance else chain)

    def providers(self, profile_name: str, disable_env_vars: bool = True) -> list[Any]:
        """The sources that a profile can name. The SDK calls this too, for a `source_profile`."""
        logins = self._variables.get("AWS_LOGIN_CACHE_DIRECTORY", "~/.aws/login/cache")
        builder = credentials.ProfileProviderBuilder(
            self._session,
            cache={},
            region_name=self._region,
            sso_token_cache=self._token_cache("~/.aws/sso/cache"),
            login_token_cache=self._token_cache(logins),
        )
        helper = credentials.ProcessProvider(
            profile_name, lambda: self._session.full_config, functools.partial(_Helper, env=self._variables)
        )
        standard = builder.providers(profile_name, disable_env_vars=True)
        return [helper if each.METHOD == helper.METHOD else each for each in standard]

    def _token_cache(self, folder: str) -> Any:
        return utils.JSONFileCache(aws_sources.user_path(self._variables, folder))

    def _client(self, service_name: str, **options: Any) -> Any:
        return self._session.create_client(service_name, **{"region_name": self._region, **options})

    def _web_identity(self) -> Any:
        keys = ("web_identity_token_file", "role_arn", "role_session_name")
        profile = {key: self._variables.get(f"AWS_{key.upper()}") for key in keys}
        return credentials.AssumeRoleWithWebIdentityProvider(
            lambda: {"profiles": {"": profile}}, self._client, "", disable_env_vars=True
        )

    def _instance_role(self) -> Any:
        setting = self._session.get_config_variable
        names = ("service_endpoint", "service_endpoint_mode", "v1_disabled")
        fetcher = utils.InstanceMetadataFetcher(
            timeout=setting("metadata_service_timeout"),
            num_attempts=setting("metadata_service_num_attempts"),
            env=self._variables,
            config={f"ec2_metadata_{name}": setting(f"ec2_metadata_{name}") for name in names},
        )
        return credentials.InstanceMetadataProvider(fetcher)


class _Helper(subprocess.Popen[bytes]):
    """A profile's `credential_process`, which has no terminal and may not take for ever."""

    def __init__(self, argv: list[str], **options: Any) -> None:
        super().__init__(argv, stdin=subprocess.DEVNULL, **options)

    def communicate(self, input: Any = None, timeout: float | None = _HELPER_SECONDS) -> tuple[bytes, bytes]:
        try:
            return super().communicate(input, timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            self.wait()
            raise NoCredentials(f"the profile's credential_process ran for over {timeout} s") from None


def _refuse_to_prompt(_question: str) -> str:
    raise NoCredentials(
        "the AWS profile asks for an MFA code, which the server cannot do",
        'Run `eval "$(aws configure export-credentials --format env)"` first.',
    )
