"""A profile of ~/.oci/config, and the signature that it puts on each request."""

import base64
import functools
import hashlib
import re
from dataclasses import dataclass, field
from email.utils import formatdate
from urllib.parse import urlsplit

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from anysky.providers.errors import CredentialsError, NotSetUp
from anysky.providers.key_files import KeyFiles, not_set_up
from anysky.providers.rest.signing import Signer
from anysky.providers.rest.wire import Request
from anysky.spec.clouds.oci import CLOUD

REGION = re.compile(r"[a-z]+(-[a-z0-9]+)+")
_TENANCY = re.compile(r"ocid1\.tenancy\.oc(\d+)\.[\w.-]+", re.ASCII)
# By the realm's number. All others are oraclecloudN.com.
_DOMAINS = {
    "1": "oraclecloud.com",
    "2": "oraclegovcloud.com",
    "3": "oraclegovcloud.com",
    "4": "oraclegovcloud.uk",
    "19": "oraclecloud.eu",
}


@dataclass(frozen=True)
class Profile(Signer):
    tenancy: str
    region: str
    domain: str
    key_id: str = field(repr=False)
    pem: str = field(repr=False)
    pass_phrase: str = field(repr=False)

    async def sign(self, request: Request) -> None:
        parts = urlsplit(request.url)
        target = f"{request.method.lower()} {parts.path}{'?' if parts.query else ''}{parts.query}"
        signed = {"date": formatdate(usegmt=True), "(request-target)": target, "host": parts.netloc}
        if request.method in ("POST", "PUT", "PATCH"):
            signed["content-length"] = str(len(request.body))
            signed["content-type"] = request.headers.pop("Content-Type", "application/json")
            signed["x-content-sha256"] = base64.b64encode(hashlib.sha256(request.body).digest()).decode()
        text = "\n".join(f"{name}: {value}" for name, value in signed.items())
        signature = _key(self.pem, self.pass_phrase).sign(text.encode(), padding.PKCS1v15(), hashes.SHA256())
        request.headers |= {name: value for name, value in signed.items() if name != "(request-target)"}
        request.headers["authorization"] = (
            f'Signature algorithm="rsa-sha256",headers="{" ".join(signed)}",keyId="{self.key_id}",'
            f'signature="{base64.b64encode(signature).decode()}",version="1"'
        )
        request.secrets.append(self.key_id)


def read_profile(files: KeyFiles, name: str | None) -> Profile:
    path = files.find(*CLOUD.key_variables) or CLOUD.key_files[0]
    name = name or files.find("OCI_CLI_PROFILE") or "DEFAULT"
    if (whole := files.document(path, "ini")) is None:
        raise (
            not_set_up(CLOUD) if path == CLOUD.key_files[0] else NotSetUp(f"there is no {path}", CLOUD.set_up)
        )
    if not isinstance(whole.get(name), dict):
        raise files.fault(f"{path} has no profile {name}")
    own: dict[str, str] = {**whole.get("DEFAULT", {}), **whole[name]}

    def value(setting: str) -> str:
        # The console's snippet comes with comments after its values.
        found = own.get(setting, "").partition(" #")[0].strip()
        if not found or not found.isprintable():
            raise files.fault(f"the profile {name} in {path} has no {setting}")
        return found

    def text_of(setting: str) -> str:
        if not (text := files.text(value(setting))):
            raise files.fault(f"{value(setting)}, the {setting} of the profile {name}, is missing or empty")
        return text.strip()

    realm, region = _TENANCY.fullmatch(value("tenancy")), value("region").lower()
    if realm is None or not REGION.fullmatch(region):
        raise files.fault(f"the {'region' if realm else 'tenancy'} of the profile {name} is not valid")
    if "security_token_file" in own:  # from `oci session authenticate`
        key_id = f"ST${text_of('security_token_file')}"
    else:
        key_id = "/".join(map(value, ("tenancy", "user", "fingerprint")))
    if not re.fullmatch(r"[\w.:/$=+-]+", key_id, re.ASCII):
        raise files.fault(f"the user, fingerprint or token of the profile {name} is not valid")
    domain = _DOMAINS.get(realm[1], f"oraclecloud{realm[1]}.com")
    return Profile(realm[0], region, domain, key_id, text_of("key_file"), own.get("pass_phrase", ""))


@functools.lru_cache(maxsize=16)
def _key(pem: str, pass_phrase: str) -> rsa.RSAPrivateKey:
    """Kept, since checking a key takes as long as a hundred signatures."""
    password = pass_phrase.encode() if pass_phrase and "ENCRYPTED" in pem else None
    try:
        key = serialization.load_pem_private_key(pem.encode(), password)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, rsa.RSAPrivateKey):
        raise CredentialsError(
            "the profile's key_file is no private RSA key, or needs its pass_phrase", CLOUD.set_up
        )
    return key
