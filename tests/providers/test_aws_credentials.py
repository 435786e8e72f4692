import ast
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import botocore.session
import botocore.utils
import pytest

from anysky.providers.clouds import aws
from anysky.providers.containers import ecr
from anysky.providers.errors import CredentialsError, NotReached
from tests.beds.ec2 import documented_policies


def write(rig, path, text):
    (rig.folder / path).parent.mkdir(parents=True, exist_ok=True)
    (rig.folder / path).write_text(text)
    return rig.folder / path


def profile(name, key):
    return f"[{name}]\naws_access_key_id = {key.id}\naws_secret_access_key = {key.secret}\n"


@pytest.fixture
def keyless(ec2):
    del ec2.variables["AWS_ACCESS_KEY_ID"], ec2.variables["AWS_SECRET_ACCESS_KEY"]
    return ec2


def test_without_a_sign_of_credentials_the_sdk_is_not_imported(tmp_path):
    script = """if True:
        import pathlib, sys
        from anysky.providers.errors import CredentialsError
        from tests.providers.rig import Rig
        rig = type("Aws", (Rig,), {"name": "aws"})(pathlib.Path(sys.argv[1]))
        rig.variables |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
        for _ in range(2):
            try:
                rig.identify()
            except CredentialsError as error:
                print(" ".join(str(error).split()), sys.modules.get("botocore"))
            rig.variables["AWS_PROFILE"], sys.modules["botocore"] = "work", None
    """
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script, tmp_path], cwd=root, capture_output=True, text=True)
    missing, uninstalled = done.stdout.splitlines()
    assert missing.startswith("no AWS credentials were found") and missing.endswith(" None")
    assert "pip install 'anysky[aws]'" in uninstalled


def test_the_identity_is_asked_once_and_again_after_any_change(keyless, monkeypatch):
    rig, cloud = keyless, keyless.cloud
    first, second, third = cloud.key, cloud.new_key(), cloud.new_key()
    for name, value in {**cloud.variables(third), "AWS_PROFILE": "absent"}.items():
        monkeypatch.setenv(name, value)  # the server's own environment counts for nothing
    write(rig, ".aws/credentials", profile("default", first) + profile("other", second))
    assert [rig.identify(), rig.identify()] == [first.account] * 2
    assert len(cloud.sent("GetCallerIdentity")) == 1
    rig.variables["AWS_PROFILE"] = "other"
    assert rig.identify() == second.account
    write(rig, ".aws/credentials", profile("other", first))
    assert rig.identify() == first.account
    rig.variables["AWS_PROFILE"] = "absent"
    with pytest.raises(CredentialsError, match="absent"):
        rig.identify()


def test_roles_helpers_and_web_identities_take_the_callers_variables(keyless):
    rig, key = keyless, keyless.cloud.key
    answer = json.dumps({"Version": 1, "AccessKeyId": key.id, "SecretAccessKey": key.secret})
    write(rig, "bin/helper", '#!/bin/sh\ncat "$HOME/answer"\n').chmod(0o755)
    write(rig, "answer", answer)
    role = "role_arn = arn:aws:iam::222222222222:role/launcher\nsource_profile = helped\n"
    config = f"[profile helped]\ncredential_process = helper\n[profile role]\n{role}"
    write(rig, "elsewhere", f"{config}[profile mfa]\n{role}mfa_serial = arn:aws:iam::1:mfa/me\n")
    rig.variables |= {"AWS_CONFIG_FILE": "~/elsewhere", "PATH": f"{rig.folder}/bin:/usr/bin:/bin"}
    rig.variables["AWS_PROFILE"] = "helped"
    assert rig.identify() == key.account
    rig.variables["AWS_PROFILE"] = "role"
    assert rig.identify() == "222222222222"
    rig.variables["AWS_PROFILE"] = "mfa"
    with pytest.raises(CredentialsError, match="MFA"):
        rig.identify()
    del rig.variables["AWS_PROFILE"]
    rig.variables["AWS_WEB_IDENTITY_TOKEN_FILE"] = str(write(rig, "token", "a-token"))
    rig.variables["AWS_ROLE_ARN"] = "arn:aws:iam::333333333333:role/pod"
    assert rig.identify() == "333333333333"


def test_an_instance_role_counts_once_check_has_found_it(keyless, monkeypatch):
    rig, key = keyless, keyless.cloud.key
    role = {"role_name": "r", "access_key": key.id, "secret_key": key.secret, "token": "t"}
    found = {**role, "expiry_time": "2999-01-01T00:00:00Z"}
    monkeypatch.setattr(
        botocore.utils.InstanceMetadataFetcher, "retrieve_iam_role_credentials", lambda _: found
    )
    rig.variables["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = "http://127.0.0.1:9"
    with pytest.raises(CredentialsError, match="no AWS credentials"):
        rig.check()
    del rig.variables["AWS_EC2_METADATA_DISABLED"]
    with pytest.raises(CredentialsError, match="no AWS credentials"):
        rig.identify()
    rig.check()
    rig.restart()
    assert rig.identify() == key.account


def test_check_tells_what_is_wrong_and_creates_nothing(ec2):
    cloud = ec2.cloud

    def complaint(key):
        ec2.variables = {"HOME": str(ec2.folder), **cloud.variables(key)}
        with pytest.raises(CredentialsError) as raised:
            ec2.check()
        return raised.value.message

    assert complaint(False) == "no AWS credentials were found"
    assert "does not accept" in complaint(dataclasses.replace(cloud.key, id="AKIAUNKNOWN"))
    assert "have expired" in complaint(cloud.new_key(is_expired=True))
    weak = cloud.new_key(allowed=cloud.key.allowed - {"ec2:RunInstances", "ec2:TerminateInstances"})
    assert complaint(weak).endswith(
        "lack permission in us-east-1 for ec2:RunInstances, ec2:TerminateInstances"
    )
    nothing = complaint(cloud.new_key(allowed=set()))
    assert set(nothing.partition(" for ")[2].split(", ")) == cloud.key.allowed - {"ec2:CreateTags"}
    assert all(
        "DryRun" in call.params for call in cloud.calls if not call.action.startswith(("Describe", "Get"))
    )
    sso = "sso_start_url = https://sso.invalid\nsso_region = us-east-1\nsso_account_id = 1\nsso_role_name = r"
    write(ec2, ".aws/config", f"[default]\n{sso}\n")
    assert "have expired" in complaint(False)
    ec2.variables |= cloud.variables()
    cloud.go_offline()
    with pytest.raises(NotReached, match="cannot connect to"):
        ec2.check()


def test_the_documented_policies_name_exactly_the_calls_in_the_code():
    sources = [ast.parse(path.read_text()) for path in Path(aws.__file__).parent.glob("*.py")]
    words = {node.value for tree in sources for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    session = botocore.session.Session()
    used = {
        f"{service.replace('service-', 'service')}:{operation}"  # as IAM spells it
        for service in ("ec2", "ec2-instance-connect", "service-quotas")
        for operation in session.get_service_model(service).operation_names
        if operation in words
    }
    implied = {"ec2:CreateTags", "iam:PassRole", "iam:CreateServiceLinkedRole", "ssm:StartSession"}
    to_pull = {f"ecr:{each}" for each in (ecr._OPERATION, "BatchGetImage", "GetDownloadUrlForLayer")}
    assert set.union(*documented_policies()) == used | implied | to_pull
