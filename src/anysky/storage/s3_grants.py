"""Keys that reach one path of one bucket: from AWS's STS, or signed here for R2."""

import base64
import hashlib
import re
import time
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

import msgspec

from anysky.api.buckets import BucketMount
from anysky.storage.access import Access, Reply, query_string
from anysky.storage.bucket import CannotScope, Missing, Refused, prefix_of
from anysky.storage.s3_keys import Key, S3Login, signed

# The longest that each allows, since a node cannot renew its own.
_FEDERATION_SECONDS = 36 * 3600
_ROLE_SECONDS = (12 * 3600, 3600)  # the shorter is the default limit of a role, and that of a role's role
_R2_SECONDS = 7 * 86400


def backend(login: S3Login, region: str, key: Key | None = None) -> dict[str, str]:
    options = {"type": "s3", "provider": login.store.rclone_provider, "region": region}
    options["no_check_bucket"] = "true"
    if login.endpoint is not None:
        options["endpoint"] = login.endpoint_in(region)
        options["force_path_style"] = str(not login.store.virtual_hosts).lower()
        if login.store.profile is None:
            options["provider"] = "Other"  # for AWS, rclone puts the bucket in the host whatever it is told
    if key is not None:
        options |= {"access_key_id": key.id, "secret_access_key": key.secret}
        options |= {"session_token": key.token} if key.token else {}
    return options


async def scoped_key(login: S3Login, access: Access, region: str, mount: BucketMount) -> tuple[Key, float]:
    """And when it expires."""
    key = await login.key()
    if login.store.scoping == "sts":
        return await _from_sts(login, access, key, region, mount)
    if login.store.scoping == "jwt" and not key.token:
        return _signed_here(login, key, mount)
    raise CannotScope(f"anysky cannot limit a key for {login.store.title} to one bucket")


def policy(mount: BucketMount, region: str) -> dict[str, Any]:
    partition = "aws-cn" if region.startswith("cn-") else "aws-us-gov" if "-gov-" in region else "aws"
    bucket = f"arn:{partition}:s3:::{mount.location.bucket}"
    path = re.sub(r"[*?$]", r"${\g<0>}", mount.location.path)
    pattern = path if mount.is_one_file else f"{prefix_of(path)}*"
    writing = ["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"]
    listing: dict[str, Any] = {"Action": "s3:ListBucket", "Resource": bucket}
    if path:
        listing["Condition"] = {"StringLike": {"s3:prefix": pattern}}
    statements = [
        listing,
        {
            "Action": ["s3:GetObject", *([] if mount.read_only else writing)],
            "Resource": f"{bucket}/{pattern}",
        },
        {
            "Action": ["kms:Decrypt", "kms:GenerateDataKey"],
            "Resource": "*",
            "Condition": {"StringLike": {"kms:ViaService": "s3.*"}},
        },
    ]
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **each} for each in statements]}


async def _from_sts(
    login: S3Login, access: Access, key: Key, region: str, mount: BucketMount
) -> tuple[Key, float]:
    url = access.variables.get("AWS_ENDPOINT_URL_STS") or login.endpoint
    url = (url or login.endpoint_in(region).replace("//s3.", "//sts.")).rstrip("/") + "/"

    async def ask(**parameters: object) -> Reply:
        limits = msgspec.json.encode(policy(mount, region)).decode()
        body = query_string({"Version": "2011-06-15", "Policy": limits, **parameters}).encode()
        headers = {"content-type": "application/x-www-form-urlencoded"}
        headers["x-amz-content-sha256"] = hashlib.sha256(body).hexdigest()
        return await access.call(
            "POST", url, signed("POST", url, headers, key, region, "sts", time.time()), body
        )

    if role := access.config.get("storage.aws_role"):
        for seconds in _ROLE_SECONDS:
            reply = await ask(
                Action="AssumeRole", RoleArn=role, RoleSessionName="anysky", DurationSeconds=seconds
            )
            if b"DurationSeconds" not in reply.body:
                break
    elif key.token:
        raise CannotScope(
            "AWS limits a session, such as SSO's, only through a role: name one in `storage.aws_role`"
        )
    else:
        reply = await ask(Action="GetFederationToken", Name="anysky", DurationSeconds=_FEDERATION_SECONDS)
    try:
        found = reply.checked("get a limited key from STS").xml().find(".//Credentials")
    except (Refused, Missing) as error:
        raise CannotScope(error.message.replace("Cannot", "cannot", 1).rstrip(".")) from error
    if found is None:
        raise CannotScope("this endpoint has no STS")
    scoped = Key(*(found.findtext(tag, "") for tag in ("AccessKeyId", "SecretAccessKey", "SessionToken")))
    return scoped, datetime.fromisoformat(found.findtext("Expiration", "")).timestamp()


def _signed_here(login: S3Login, key: Key, mount: BucketMount) -> tuple[Key, float]:
    """R2 takes, as a temporary key, a JWT that is signed with the secret of a lasting one."""
    import jwt

    now, path = int(time.time()), mount.location.path
    claims: dict[str, object] = {
        "bucket": mount.location.bucket,
        "scope": "object-read-only" if mount.read_only else "object-read-write",
        "sub": login.account,
        "iss": key.id,
        "aud": urlsplit(login.endpoint_in(login.region)).netloc,
        "iat": now,
        "exp": now + _R2_SECONDS,
    }
    if path:
        prefixes, files = ([], [path]) if mount.is_one_file else ([f"{path}/"], [])
        claims["paths"] = {"prefixPaths": prefixes, "objectPaths": files}
    token = jwt.encode(claims, key.secret, "HS256").encode()
    session = base64.b64encode(b"jwt/" + token).decode()
    return Key(key.id, hashlib.sha256(token).hexdigest(), session), now + _R2_SECONDS
