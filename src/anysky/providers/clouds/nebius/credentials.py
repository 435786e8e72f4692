"""Nebius credentials, from where its command-line tool, its SDK and SkyPilot keep them."""

import time
from dataclasses import dataclass, field
from typing import Any

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from anysky.providers.errors import CredentialsError, NotSetUp
from anysky.providers.key_files import KeyFiles, not_set_up
from anysky.spec.clouds.nebius import CLOUD

_PROFILES = "~/.nebius/config.yaml"
_KEY = "~/.nebius/credentials.json"
_AUDIENCE = "token-service.iam.new.nebiuscloud.net"
_CLAIM_SECONDS = 300


@dataclass(frozen=True)
class ServiceAccount:
    id: str
    key_id: str
    private_key: str = field(repr=False)

    def claim(self) -> str:
        """A JSON Web Token, to be exchanged for an access token."""
        try:
            key = serialization.load_pem_private_key(self.private_key.encode(), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, rsa.RSAPrivateKey):
            raise CredentialsError(f"the key of {self.id} is not an RSA private key in PEM", CLOUD.set_up)
        now = int(time.time())
        claims = {"iss": self.id, "sub": self.id, "aud": _AUDIENCE, "iat": now, "exp": now + _CLAIM_SECONDS}
        return jwt.encode(claims, key, "RS256", headers={"kid": self.key_id})


@dataclass(frozen=True)
class Login:
    proof: ServiceAccount | str = field(repr=False)  # a string is an access token
    tenant: str | None
    project: str | None = None


def find_login(files: KeyFiles) -> Login:
    """A profile that is named wins over the files that SkyPilot reads, and those over the default profile."""
    tenant = files.find(("~/.nebius/NEBIUS_TENANT_ID.txt", "plain"))
    if token := files.find("NEBIUS_IAM_TOKEN"):
        return Login(token, tenant)
    if not (named := files.find("NEBIUS_PROFILE")):
        if files.text(_KEY) is not None:
            return Login(_service_account(files, _KEY), tenant)
        if token := files.find(("~/.nebius/NEBIUS_IAM_TOKEN.txt", "plain")):
            return Login(token, tenant)
    if (config := files.document(_PROFILES, "yaml")) is None:
        raise not_set_up(CLOUD)
    profiles = config["profiles"] if isinstance(config.get("profiles"), dict) else {}
    name = str(named or config.get("default") or (next(iter(profiles)) if len(profiles) == 1 else "default"))
    if not isinstance(profile := profiles.get(name), dict):
        raise NotSetUp(f"{_PROFILES} has no profile {name}", CLOUD.set_up)
    settings = {key: str(value) for key, value in profile.items() if value}
    return Login(
        _proof_in(files, name, settings), settings.get("tenant-id", tenant), settings.get("parent-id")
    )


def _proof_in(files: KeyFiles, name: str, profile: dict[str, str]) -> ServiceAccount | str:
    if "impersonate-service-account-id" in profile:
        raise files.fault(f"the profile {name} impersonates an account, which anysky cannot do")
    if path := profile.get("token-file"):
        return files.require("token", (path, "plain"))
    if profile.get("auth-type") == "federation":
        entry = f"federation/{profile.get('federation-endpoint')}/{profile.get('federation-id')}/{name}"
        if token := files.find(("~/.nebius/credentials.yaml", "yaml", "tokens", entry, "token")):
            return token
        raise CredentialsError(f"the profile {name} is not logged in", "Run `nebius iam get-access-token`.")
    if path := profile.get("service-account-credentials-file-path"):
        return _service_account(files, path)
    key = profile.get("private-key") or files.text(profile.get("private-key-file-path", ""))
    if not (key and "service-account-id" in profile and "public-key-id" in profile):
        raise files.fault(f"the profile {name} has neither a token nor a service account's key")
    return ServiceAccount(profile["service-account-id"], profile["public-key-id"], key)


def _service_account(files: KeyFiles, path: str) -> ServiceAccount:
    subject: Any = (files.document(path, "json") or {}).get("subject-credentials")
    fields = [
        subject.get(name) if isinstance(subject, dict) else None for name in ("sub", "kid", "private-key")
    ]
    if not all(isinstance(each, str) and each for each in fields):
        raise files.fault(f"{path} does not hold a service account's key")
    return ServiceAccount(*map(str, fields))
