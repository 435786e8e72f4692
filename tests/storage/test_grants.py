import asyncio
import base64
import hashlib
import hmac
import json
import time
from datetime import datetime

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from anysky.api.buckets import BucketMount
from anysky.errors import AnyskyError, NotSupportedError
from anysky.spec.config import Config
from anysky.storage.grants import grant_for
from anysky.storage.s3_keys import Key, signed
from anysky.storage.urls import parse_url
from tests.beds import stores as bed

AWS = {"AWS_ACCESS_KEY_ID": "AKIAWHOLE", "AWS_SECRET_ACCESS_KEY": "whole-secret"}


def grant(url, variables, identity=None, read_only=False, **storage):
    mount = BucketMount("/data", url, parse_url(url), "MOUNT", read_only=read_only)
    return asyncio.run(grant_for(mount, variables, Config({"storage": storage}), own_identity_on=identity))


def decoded(part):
    return base64.urlsafe_b64decode(part + "==")


def test_signatures_are_botocores():
    url, headers = "https://sts.example/?a=%2F%20&b=", {"x-amz-content-sha256": hashlib.sha256().hexdigest()}
    request = AWSRequest("GET", url, headers)
    SigV4Auth(Credentials("id", "secret", "token"), "sts", "eu-west-1").add_auth(request)
    now = datetime.fromisoformat(request.headers["X-Amz-Date"]).timestamp()
    ours = signed("GET", url, headers, Key("id", "secret", "token"), "eu-west-1", "sts", now)
    assert ours["authorization"] == request.headers["Authorization"]


@pytest.mark.parametrize("read_only", [True, False])
def test_an_aws_key_is_limited_to_the_path(fake, read_only):
    found = grant("s3://data/run*1", AWS | {"AWS_ENDPOINT_URL_STS": fake.url}, read_only=read_only)
    assert (found.root, found.backend["access_key_id"]) == ("data/run*1", "ASIALIMITED")
    assert "whole" not in json.dumps(found.backend).lower()
    assert found.expires_at == 4102444800
    (form,) = fake.forms
    listing, objects, keys = json.loads(form["Policy"])["Statement"]
    assert listing["Condition"] == {"StringLike": {"s3:prefix": "run${*}1/*"}}
    assert objects["Resource"] == "arn:aws:s3:::data/run${*}1/*"
    assert (objects["Action"] == ["s3:GetObject"]) == read_only
    assert keys["Condition"] == {"StringLike": {"kms:ViaService": "s3.*"}}


def test_a_session_needs_a_role_or_the_users_leave(fake):
    session = AWS | {"AWS_SESSION_TOKEN": "sso", "AWS_ENDPOINT_URL_STS": fake.url}
    with pytest.raises(NotSupportedError, match=r"(?s)storage.aws_role.*storage: \{send_keys: \[s3\]\}"):
        grant("s3://data", session)
    assert grant("s3://data", session, send_keys=["s3"]).backend["session_token"] == "sso"
    fake.sts_refusal = lambda form: int(form["DurationSeconds"]) > 3600 and "DurationSeconds is too long"
    assert (
        grant("s3://data", session, aws_role="arn:role", send_keys=["s3"]).backend["session_token"]
        == "session"
    )
    assert [(form["RoleArn"], form["DurationSeconds"]) for form in fake.forms][-1] == ("arn:role", "3600")


def test_a_nodes_identity_serves_only_in_its_own_cloud(fake):
    variables = AWS | {"AWS_ENDPOINT_URL_STS": fake.url}
    fake.sts_refusal = lambda form: "not authorized"
    own = grant("s3://data", variables, identity="aws").backend
    assert (own["env_auth"], "access_key_id" in own) == ("true", False)
    with pytest.raises(NotSupportedError, match="not authorized"):
        grant("s3://data", variables, identity="gcp")


def test_the_servers_own_environment_is_not_used(monkeypatch, tmp_path):
    for name, value in AWS.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(AnyskyError, match="no AWS credentials"):
        grant("s3://data", {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"}, identity="local")


def test_r2s_temporary_key_is_a_signed_claim_to_the_path(tmp_path):
    (tmp_path / ".cloudflare").mkdir()
    secret = "5e" * 32
    text = f"\ufeff[r2]\r\nAWS_ACCESS_KEY_ID = parent\r\naws_secret_access_key = {secret}\r\n"
    (tmp_path / ".cloudflare/r2.credentials").write_bytes(text.encode())
    (tmp_path / ".cloudflare/accountid").write_text("abc123\n")
    backend = grant("r2://data/train", {"HOME": str(tmp_path)}, read_only=True).backend
    assert backend["endpoint"] == "https://abc123.r2.cloudflarestorage.com"
    token = base64.b64decode(backend["session_token"]).decode().removeprefix("jwt/")
    text, _, signature = token.rpartition(".")
    assert decoded(signature) == hmac.digest(secret.encode(), text.encode(), "sha256")
    assert backend["secret_access_key"] == hashlib.sha256(token.encode()).hexdigest()
    claims = json.loads(decoded(text.split(".")[1]))
    assert claims.pop("exp") - claims.pop("iat") == 7 * 86400
    assert claims == {
        "bucket": "data",
        "scope": "object-read-only",
        "paths": {"prefixPaths": ["train/"], "objectPaths": []},
        "sub": "abc123",
        "iss": "parent",
        "aud": "abc123.r2.cloudflarestorage.com",
    }


def test_a_google_key_becomes_a_token_for_the_path(fake, tmp_path):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    fields = {
        "type": "service_account",
        "client_email": "a@b",
        "private_key": pem.decode(),
        "token_uri": fake.url,
    }
    (tmp_path / "key.json").write_text(json.dumps(fields))
    variables = {
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json"),
        "STORAGE_EMULATOR_HOST": fake.url,
    }
    found = grant('gs://data/it"s', variables, read_only=True)
    assert json.loads(found.backend["token"])["access_token"] == "limited"
    assert found.expires_at == pytest.approx(time.time() + 3600, abs=100)
    signing_in, exchange = fake.forms
    text, _, signature = signing_in["assertion"].rpartition(".")
    key.public_key().verify(decoded(signature), text.encode(), padding.PKCS1v15(), hashes.SHA256())
    (rule,) = json.loads(exchange["options"])["accessBoundary"]["accessBoundaryRules"]
    assert (exchange["subject_token"], rule["availablePermissions"]) == (
        "whole",
        ["inRole:roles/storage.objectViewer"],
    )
    assert (
        r'startsWith("projects/_/buckets/data/objects/it\"s/")' in rule["availabilityCondition"]["expression"]
    )


def test_a_sas_token_reaches_one_container(stores, tmp_path):
    url, other = stores.bucket("azure", {"a": "1"}), stores.bucket("azure", {"a": "2"})
    (tmp_path / "b").write_text("new")

    def works(found, *command):
        options = "".join(f"{name} = {value}\n" for name, value in found.backend.items())
        (tmp_path / "conf").write_text(f"[node]\n{options}")
        return not stores.rclone("--config", tmp_path / "conf", *command, check=False).returncode

    reading, writing = (grant(url, bed.VARIABLES["azure"], read_only=each) for each in (True, False))
    assert bed.AZURE_KEY not in str(writing.backend)
    assert works(reading, "cat", f"node:{reading.root}/a")
    assert not works(reading, "copy", tmp_path / "b", f"node:{reading.root}")
    assert works(writing, "copy", tmp_path / "b", f"node:{writing.root}")
    other_name = other.rpartition("/")[2]
    writing.backend["sas_url"] = writing.backend["sas_url"].replace(writing.root, other_name)
    assert not works(writing, "cat", f"node:{other_name}/a")
