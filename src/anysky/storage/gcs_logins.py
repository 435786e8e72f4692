"""Google's application default credentials, as access tokens: whole, or limited to one path."""

import time
from typing import Any

import msgspec

from anysky.api.buckets import BucketMount
from anysky.storage.access import Access, query_string
from anysky.storage.bucket import CannotScope, NoCredentials, Refused

_TOKEN_URL = "https://oauth2.googleapis.com/token"
_EXCHANGE_URL = "https://sts.googleapis.com/v1/token"
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
_LISTED_PREFIX = "api.getAttribute('storage.googleapis.com/objectListPrefix', '')"
_REUSE_SECONDS = 1200


class Token(msgspec.Struct):
    access_token: str
    expires_in: float = 3600

    def __repr__(self) -> str:
        return "Token()"


class GoogleLogin:
    """With an emulator named, and no credentials, calls go unsigned."""

    def __init__(self, access: Access) -> None:
        self._access = access
        variables = access.variables
        windows = f"{variables['APPDATA']}/gcloud" if "APPDATA" in variables else None
        self._folder = variables.get("CLOUDSDK_CONFIG") or windows or "~/.config/gcloud"
        default = f"{self._folder}/application_default_credentials.json"
        self._file = variables.get("GOOGLE_APPLICATION_CREDENTIALS", default)
        self.text = access.text_of(self._file)
        host = variables.get("STORAGE_EMULATOR_HOST", "").rstrip("/")
        self.emulator = host if "://" in host or not host else f"http://{host}"
        try:
            self.fields = msgspec.json.decode(self.text or "{}", type=dict[str, Any])
        except msgspec.DecodeError:
            raise NoCredentials(f"{self._file} is not a JSON file of Google credentials.") from None

    def require(self) -> None:
        if not (self.fields or self.emulator):
            hint = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
            raise NoCredentials("There are no credentials for Google Cloud Storage.", hint)

    def project(self) -> str:
        variables = self._access.variables
        active = self._access.text_of(f"{self._folder}/active_config").strip() or "default"
        active = variables.get("CLOUDSDK_ACTIVE_CONFIG_NAME", active)
        lines = self._access.text_of(f"{self._folder}/configurations/config_{active}").splitlines()
        chosen = (
            value.strip()
            for name, _, value in (line.partition("=") for line in lines)
            if name.strip() == "project"
        )
        named = (variables.get("GOOGLE_CLOUD_PROJECT"), variables.get("CLOUDSDK_CORE_PROJECT"))
        places = (*named, self.fields.get("project_id"), *chosen, self.fields.get("quota_project_id"))
        if not (project := next(filter(None, places), None)):
            raise NoCredentials(
                "No Google Cloud project is chosen.", "Run `gcloud config set project PROJECT`."
            )
        return str(project)

    async def token(self) -> Token | None:
        self.require()
        if not self.fields:
            return None
        return await self._access.once(("google", time.time() // _REUSE_SECONDS), self._new_token)

    async def _new_token(self) -> Token:
        fields, url = self.fields, self.fields.get("token_uri", _TOKEN_URL)
        try:
            if fields["type"] == "authorized_user":
                form = {name: fields[name] for name in ("client_id", "client_secret", "refresh_token")}
                return await self._post(url, grant_type="refresh_token", **form)
            if fields["type"] == "service_account":
                kind = "urn:ietf:params:oauth:grant-type:jwt-bearer"
                return await self._post(url, grant_type=kind, assertion=self._assertion(url))
        except (KeyError, ValueError, TypeError):
            raise NoCredentials(f"{self._file} is incomplete or damaged.", "Sign in again.") from None
        if not (gcloud := self._access.program("gcloud")):
            raise NoCredentials(f"Google credentials of type {fields['type']} need gcloud.", "Install it.")
        said = await self._access.output_of(gcloud, "auth", "application-default", "print-access-token")
        return Token(said.decode().strip())

    def _assertion(self, url: str) -> str:
        import jwt
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import rsa

        now, scope = int(time.time()), "https://www.googleapis.com/auth/cloud-platform"
        claims = {
            "iss": self.fields["client_email"],
            "scope": scope,
            "aud": url,
            "iat": now,
            "exp": now + 3600,
        }
        key = serialization.load_pem_private_key(self.fields["private_key"].encode(), None)
        if not isinstance(key, rsa.RSAPrivateKey):
            raise TypeError("not an RSA key")
        return jwt.encode(claims, key, "RS256")

    async def _post(self, url: str, **form: str) -> Token:
        headers = {"content-type": "application/x-www-form-urlencoded"}
        reply = await self._access.call("POST", url, headers, query_string(form).encode())
        return reply.checked("get a token from Google").json(Token)

    async def limited_token(self, mount: BucketMount, whole: Token) -> Token:
        """By a Credential Access Boundary. It ends with the token that it was made from."""
        try:
            limited = await self._post(
                f"{self.emulator}/v1/token" if self.emulator else _EXCHANGE_URL,
                grant_type="urn:ietf:params:oauth:grant-type:token-exchange",
                subject_token_type=_ACCESS_TOKEN,
                requested_token_type=_ACCESS_TOKEN,
                subject_token=whole.access_token,
                options=msgspec.json.encode(
                    {"accessBoundary": {"accessBoundaryRules": [_rule(mount)]}}
                ).decode(),
            )
        except Refused as error:
            raise CannotScope(error.message.replace("Cannot", "cannot", 1).rstrip(".")) from error
        return Token(limited.access_token, min(limited.expires_in, whole.expires_in))


def _rule(mount: BucketMount) -> dict[str, object]:
    bucket, path = f"projects/_/buckets/{mount.location.bucket}", mount.location.path
    rule: dict[str, object] = {
        "availableResource": f"//storage.googleapis.com/{bucket}",
        "availablePermissions": [
            f"inRole:roles/storage.{'objectViewer' if mount.read_only else 'objectUser'}"
        ],
    }
    if mount.is_one_file:
        rule["availabilityCondition"] = {
            "expression": f"resource.name == {_literal(f'{bucket}/objects/{path}')}"
        }
    elif path:
        inside = f"resource.name.startsWith({_literal(f'{bucket}/objects/{path}/')})"
        listed = f"{_LISTED_PREFIX}.startsWith({_literal(path + '/')})"
        rule["availabilityCondition"] = {"expression": f"{inside} || {listed}"}
    return rule


def _literal(text: str) -> str:
    """JSON's strings are also CEL's."""
    return msgspec.json.encode(text).decode()
