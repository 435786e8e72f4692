"""What the driver makes of EC2's refusals, silences and stale answers."""

import pytest

from anysky.providers.clouds.aws.failures import from_reply
from anysky.providers.errors import CredentialsError, NotReached, UnknownOutcome
from tests.beds.ec2_proxy import ERRORS


@pytest.mark.parametrize(
    ("code", "kind", "scope"),
    [
        ("InsufficientInstanceCapacity", "no capacity", "zone"),
        ("VcpuLimitExceeded", "quota", "type"),
        ("MaxSpotInstanceCountExceeded", "quota", "type"),
        ("Unsupported", "bad request", "zone"),
        ("UnauthorizedOperation", "credentials", "region"),
        ("AuthFailure", "credentials", "region"),
        ("RequestExpired", "credentials", "account"),
        ("RequestLimitExceeded", "rate limit", "offer"),
        ("InternalError", "no answer", "offer"),
        ("Unavailable", "no answer", "offer"),
    ],
)
def test_each_refusal_has_its_kind_and_scope(code, kind, scope):
    status, message = ERRORS[code]
    reply = {"Error": {"Code": code, "Message": message}, "ResponseMetadata": {"HTTPStatusCode": status}}
    error = from_reply("ec2", "RunInstances", reply)
    assert (error.kind, error.scope) == (kind, scope)
    assert code in error.message and "Encoded" not in error.message


def test_a_create_is_sent_once_and_a_repeat_makes_no_more_machines(ec2):
    cloud, group = ec2.cloud, ec2.group(2)
    cloud.lose_reply("CreateSecurityGroup")
    cloud.lose_reply("RunInstances")
    cloud.fail("RunInstances", "InternalError", times=1, after=True)
    cloud.garble("RunInstances", "<html>busy</html>", times=1)
    for sent in range(4):
        with pytest.raises(UnknownOutcome):
            ec2.create(group)
        assert len(cloud.sent("RunInstances")) == sent
    assert [node.id for node in ec2.create(group)] == [guest.id for guest in cloud.guests]
    group.placement["request"]["InstanceType"] = "m6i.xlarge"  # as a later version might ask otherwise
    assert len(ec2.create(group)) == len(cloud.guests) == 2


def test_a_security_group_that_is_too_new_is_waited_for(ec2):
    late = ec2.cloud.fail("RunInstances", "InvalidGroup.NotFound", times=1)
    assert (len(ec2.create(ec2.group())), late.hits) == (1, 1)


def test_an_odd_listing_is_an_error_and_never_empty(ec2):
    group = ec2.launch()
    for body in (
        "",
        "<Response><Errors><Error><Code>Gone</Code></Error></Errors></Response>",
        '{"error": 1}',
    ):
        odd = ec2.cloud.garble("DescribeInstances", body)
        with pytest.raises(NotReached):
            ec2.nodes(group)
        odd.end()
    ec2.cloud.fail("DescribeInstances", "RequestLimitExceeded", times=1)
    assert [node.state for node in ec2.nodes(group)] == ["running"]


def test_a_machine_that_is_untagged_or_unlisted_is_still_deleted(ec2):
    cloud, group = ec2.cloud, ec2.launch(2)
    untagged, unlisted = group.known_ids
    cloud.console("DeleteTags", ResourceId_1=untagged, Tag_1_Key="anysky-group")
    cloud.ec2.unlisted.add(unlisted)
    assert [(node.id, node.state) for node in ec2.nodes(group)] == [(untagged, "running")]
    ec2.remove(group)
    assert ec2.leftovers() == []


def test_a_key_that_expires_is_noticed_at_the_next_identify(ec2):
    group = ec2.launch()
    ec2.cloud.key.is_expired = True
    for call in (lambda: ec2.nodes(group), ec2.identify):
        with pytest.raises(CredentialsError, match="have expired"):
            call()
