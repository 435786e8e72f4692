"""The key and the endpoint of a store that speaks S3, from where its users keep them; and signing."""

import asyncio
import configparser
import hashlib
import hmac
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from anysky.errors import AnyskyError
from anysky.storage import aws_sources
from anysky.storage.access import Access, Headers
from anysky.storage.bucket import NoCredentials
from anysky.storage.stores import Store

_REFRESH_SECONDS = 60


@dataclass(frozen=True)
class Key:
    id: str
    secret: str = field(repr=False)
    token: str | None = field(default=None, repr=False)


class S3Login:
    """`endpoint` is None for AWS's own, and may hold {region}."""

    def __init__(self, store: Store, access: Access) -> None:
        self.store = store
        self._access = access
        variables, is_aws = access.variables, store.profile is None
        self._profile = store.profile or variables.get("AWS_PROFILE", "default")
        self._file = store.credentials_file or variables.get(
            "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"
        )
        self._config_file = store.config_file or variables.get("AWS_CONFIG_FILE", "~/.aws/config")
        self._settings = _section(access, self._config_file, self._profile)
        self._settings |= _section(access, self._file, self._profile)
        own = variables if is_aws else {}
        configured = {name.lower(): each for name, each in access.config.get("storage.endpoints", {}).items()}
        configured = configured.get(store.name.removeprefix("s3+"), {})
        endpoints = (configured.get("url"), own.get("AWS_ENDPOINT_URL_S3"), own.get("AWS_ENDPOINT_URL"))
        regions = (configured.get("region"), own.get("AWS_REGION"), own.get("AWS_DEFAULT_REGION"))
        self.endpoint = next(filter(None, (*endpoints, self._settings.get("endpoint_url"))), store.endpoint)
        self.region: str = next(filter(None, (*regions, self._settings.get("region"))), store.region)
        self.account = access.text_of(store.account_file).strip() if store.account_file else ""
        self._renew: Callable[[], Key] | None = None
        self._key: Key | None = None
        self._key_at = 0.0

    def endpoint_in(self, region: str) -> str:
        if self.endpoint is None and self.store.profile is None:
            return f"https://s3.{region}.amazonaws.com{'.cn' * region.startswith('cn-')}"
        if self.endpoint is None:
            hint = f"Put its `endpoint_url` under [profile {self._profile}] in {self._config_file}."
            raise NoCredentials(f"{self.store.title} is not set up.", hint)
        if "{account}" in self.endpoint and not re.fullmatch(r"\w+", self.account):
            hint = f"Put your account's id in {self.store.account_file}."
            raise NoCredentials(f"{self.store.title} is not set up.", hint)
        return self.endpoint.replace("{region}", region).replace("{account}", self.account).rstrip("/")

    async def key(self) -> Key:
        if self._key is None:
            self._key = await self._access.once(("key", self.store.name), self._first_key)
        elif self._renew and time.monotonic() - self._key_at > _REFRESH_SECONDS:
            self._key_at = time.monotonic()
            self._key = await asyncio.to_thread(self._renew)
        return self._key

    async def _first_key(self) -> Key:
        variables, settings = self._access.variables, self._settings
        if self.store.profile is None:
            if "AWS_ACCESS_KEY_ID" in variables and "AWS_SECRET_ACCESS_KEY" in variables:
                named = (variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"])
                return Key(*named, variables.get("AWS_SESSION_TOKEN"))
            self._renew, self._key_at = await asyncio.to_thread(_aws_chain, variables), time.monotonic()
            return await asyncio.to_thread(self._renew)
        if {"access_key_id", "secret_access_key"} <= settings.keys():
            return Key(
                settings["access_key_id"], settings["secret_access_key"], settings.get("session_token")
            )
        where = f"aws_access_key_id and aws_secret_access_key under [{self._profile}]"
        if self._file.endswith(".yaml"):
            where = "access_key_id and secret_access_key"
        raise NoCredentials(f"There is no key for {self.store.title}.", f"Put {where} in {self._file}.")


def _aws_chain(variables: dict[str, str]) -> Callable[[], Key]:
    """The very chain that launches use: profiles, SSO, helpers and roles."""
    has_role = aws_sources.is_on_ec2(variables)
    if not (has_role or aws_sources.has_sign_of_credentials(variables)):
        raise _no_aws_credentials()
    try:
        from anysky.storage.aws_logins import AwsLogin
    except ImportError as error:
        raise NoCredentials("The AWS SDK is not installed.", "Run: pip install 'anysky[aws]'") from error
    chain = AwsLogin(variables, has_role)

    def key() -> Key:
        try:
            login = chain.current()
        except AnyskyError as error:
            raise NoCredentials(f"Cannot sign in to AWS: {error.message}.", error.hint) from error
        if login is None:
            raise _no_aws_credentials()
        return Key(login.access_key, login.secret_key, login.token)

    return key


def _no_aws_credentials() -> NoCredentials:
    return NoCredentials("There are no AWS credentials.", "Run `aws configure`.")


def _section(access: Access, path: str, profile: str) -> dict[str, str]:
    """Its settings, without any `aws_` in front. A YAML file is one section."""
    text = access.text_of(path)
    if path.endswith(".yaml"):
        return dict(re.findall(r"""(?m)^(\w+):[ \t]*["']?([^\s"']+)""", text))
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(text)
    except configparser.Error as error:
        # Its own text would quote the line, which may be a secret.
        raise NoCredentials(f"{path} is not in the format of AWS's files.") from error.with_traceback(None)
    names = [name for name in (f"profile {profile}", profile) if name in parser]
    return {key.removeprefix("aws_"): value for name in names for key, value in parser[name].items() if value}


def signed(
    method: str, url: str, headers: Headers, key: Key, region: str, service: str, now: float
) -> Headers:
    """AWS's Signature Version 4. The query is sorted already, and `x-amz-content-sha256` is given."""
    parts, stamp = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    headers = {**headers, "host": parts.netloc, "x-amz-date": stamp}
    if key.token:
        headers["x-amz-security-token"] = key.token
    names = sorted(headers)
    lines = "".join(f"{name}:{headers[name].strip()}\n" for name in names)
    request = (
        method,
        parts.path or "/",
        parts.query,
        lines,
        ";".join(names),
        headers["x-amz-content-sha256"],
    )
    scope = (stamp[:8], region, service, "aws4_request")
    hashed = hashlib.sha256("\n".join(request).encode()).hexdigest()
    signature = f"AWS4{key.secret}".encode()
    for step in (*scope, f"AWS4-HMAC-SHA256\n{stamp}\n{'/'.join(scope)}\n{hashed}"):
        signature = hmac.digest(signature, step.encode(), "sha256")
    credential = f"Credential={key.id}/{'/'.join(scope)}, SignedHeaders={';'.join(names)}"
    return {**headers, "authorization": f"AWS4-HMAC-SHA256 {credential}, Signature={signature.hex()}"}
