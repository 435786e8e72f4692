"""What Azure's driver does beyond the suites that every cloud goes through."""

import asyncio
import base64
import contextlib
import csv
import dataclasses
import json
import re
import threading
from pathlib import Path

import pytest

from anysky.planner.markets import NOT_OFFERED, Capabilities, Machine, Place, PricedMarket
from anysky.providers.clouds.azure import sizes
from anysky.providers.errors import BadRequest, CredentialsError, NoCapacity, NotReady, QuotaExceeded
from anysky.spec.resources import Autostop
from tests.clouds.azure_resources import GROUP, SUBSCRIPTION, error
from tests.clouds.azure_rig import AzureRig
from tests.clouds.kit.fake import Answer
from tests.e2e.user import User, until
from tests.requirements import DATA, missing

H100 = {"instance_type": "Standard_ND96isr_H100_v5", "accelerators": {"H100": 8}}
DOCS = Path(__file__).parents[2] / "docs" / "providers" / "azure.md"


@pytest.fixture
def azure(open_rig):
    return open_rig(AzureRig)


def asked(group):
    return group.placement["machine"]["properties"]


def rules(azure):
    (firewall,) = azure.cloud.held("networkSecurityGroups")
    return {each["name"]: each["properties"] for each in firewall["properties"]["securityRules"]}


def states(azure, group):
    return [(node.state, node.reason, node.is_preempted) for node in azure.nodes(group)]


def test_the_image_suits_the_machine(azure):
    def image(name=None, **offer):
        group = azure.group(offer=offer, image_id={"*": name} if name else {})
        return ":".join(asked(group)["storageProfile"]["imageReference"].values())

    jammy = "Canonical:0001-com-ubuntu-server-jammy"
    assert image() == f"{jammy}:22_04-lts-gen2:22.04.10"
    assert image(instance_type="Standard_A8_v2") == f"{jammy}:22_04-lts:22.04.10"
    assert image(instance_type="Standard_D8ps_v5") == f"{jammy}:22_04-lts-arm64:22.04.10"
    assert image(**H100) == "microsoft-dsvm:ubuntu-hpc:2204:22.04.10"
    assert ":2204-v100:" in image(instance_type="Standard_NC6s_v3", accelerators={"V100": 1})
    assert image("skypilot:cpu-ubuntu-2404") == "Canonical:ubuntu-24_04-lts:server:22.04.10"
    assert image("a:b:c:1.2.3") == "a:b:c:1.2.3"
    assert image("/CommunityGalleries/g/Images/i") == "/CommunityGalleries/g/Images/i"
    assert azure.launch(image_id={"*": "seller:b:c"}).placement["machine"]["plan"]["product"] == "b"
    for name, offer, why in [
        ("ami-123", {}, "no image ami-123"),
        ("nobody:b:c", {}, "eastus has no image"),
        ("a:b:arm", {}, "another architecture"),
        ("a:b:c", {"instance_type": "Standard_A8_v2"}, "only Gen1"),
    ]:
        with pytest.raises(BadRequest, match=why):
            image(name, **offer)


def test_secure_boot_is_off_wherever_it_would_keep_a_driver_from_loading(azure):
    def security(**offer):
        return asked(azure.launch(offer=offer)).get("securityProfile")

    assert security(**H100)["uefiSettings"]["secureBootEnabled"] is False
    assert security() is security(instance_type="Standard_NC6s_v3", accelerators={"V100": 1}) is None


def test_every_kind_of_machine_in_the_catalog_has_an_image_that_it_boots(azure):
    path = DATA / "catalog" / "azure" / "vms.csv"
    if not path.exists():
        missing("needs the real catalog: set ANYSKY_TEST_DATA")
    rows = list(csv.DictReader(path.read_text().splitlines()))
    # Both go to the API as they are, and the region into the names of a resource group and a network.
    assert all(
        re.fullmatch(r"[a-z0-9]+ (Standard|Basic)_[\w-]+", f"{r['Region']} {r['InstanceType']}") for r in rows
    )
    kinds = {(row["AcceleratorName"], row["Generation"]): row["InstanceType"] for row in rows}
    azure.cloud.sizes = {name: {"HyperVGenerations": generation} for (_, generation), name in kinds.items()}
    for (card, _), name in kinds.items():
        with (
            pytest.raises(BadRequest, match="no Linux driver") if card == "MI25" else contextlib.nullcontext()
        ):
            group = azure.group(offer={"instance_type": name, "accelerators": {card: 1} if card else None})
            has_driver = asked(group)["storageProfile"]["imageReference"]["offer"] == "ubuntu-hpc"
            assert (has_driver or group.placement["grid_settings"] is not None) == bool(card)


def test_a_disks_tier_decides_its_kind_size_and_price(azure):
    def disk(**resources):
        found = asked(group := azure.group(**resources))["storageProfile"]["osDisk"]
        monthly = round(azure.driver.disk_hourly_cost(group.offer, group.resources) * 730, 2)
        return found["managedDisk"]["storageAccountType"], found["diskSizeGB"], monthly

    assert disk() == ("Premium_LRS", 256, 38.02)
    assert disk(disk_tier="low", disk_size=100) == ("StandardSSD_LRS", 100, 9.6)
    assert disk(disk_tier="high") == ("Premium_LRS", 1024, 135.17)
    assert disk(disk_size=20) == ("Premium_LRS", 30, 5.28)
    assert disk(disk_size=50, offer=H100) == ("Premium_LRS", 64, 10.21)
    with pytest.raises(BadRequest, match="smaller than") as refused:
        azure.launch(image_id={"*": "a:large:c"})
    assert (refused.value.scope, refused.value.hint) == ("account", "Raise `disk_size`.")
    with pytest.raises(BadRequest, match="no Premium SSD"):
        disk(disk_tier="high", offer={"instance_type": "Standard_A8_v2"})
    with pytest.raises(BadRequest, match="4095"):
        disk(disk_size=5000)


def test_only_ports_members_and_admitted_peers_get_in(azure):
    group = azure.launch(ports=("8000-8010", "8005", "20-25"))
    assert rules(azure)["ports"]["destinationPortRanges"] == ["20-25", "8000-8010"]
    azure.open_ports(dataclasses.replace(group, resources=type(group.resources)(ports=("80",))))
    azure.admit(group, ["10.146.0.5", "10.146.0.6"])
    azure.admit(group, ["10.146.0.7"])
    azure.create_replacement(group, 0, "token")
    now = rules(azure)
    assert (now["ports"]["destinationPortRanges"], now["peers"]["sourceAddressPrefixes"]) == (
        ["22", "80"],
        ["10.146.0.7"],
    )
    assert max(now.values(), key=lambda rule: rule["priority"])["access"] == "Deny"
    azure.admit(group, [])
    assert "peers" not in rules(azure)


def test_the_documented_role_is_enough_and_check_names_what_another_lacks(azure):
    role = json.loads(re.search(r"```json\n(.*?)```", DOCS.read_text(), re.S)[1])
    azure.cloud.role["actions"] = role["Actions"]
    azure.check()
    group = azure.launch(2, H100, Autostop(idle_seconds=60), network_tier="best", ports=("80",))
    assert len(azure.cloud.held("roleAssignments")) == 2
    (fabric,) = azure.cloud.held("availabilitySets")
    assert {each["properties"]["availabilitySet"]["id"] for each in azure.cloud.held("virtualMachines")} == {
        fabric["id"]
    }
    for use in (azure.open_ports, azure.stop, azure.start, azure.readmit):
        use(group)
    azure.admit(group, ["10.146.0.5"])
    azure.admit(group, [])
    assert len(azure.find_tagged()[0]) == 1
    azure.remove(group)
    assert azure.leftovers() == []
    for image in ("images/i", "galleries/g/images/i", "galleries/g/images/i/versions/1.0.0"):
        azure.launch(image_id={"*": f"{GROUP.format(group='mine')}/providers/Microsoft.Compute/{image}"})
    azure.cloud.role = {"actions": ["*"], "notActions": ["Microsoft.Compute/*/delete"]}
    with pytest.raises(CredentialsError, match=r"may not do Microsoft\.Compute/virtualMachines/delete, "):
        azure.check()


def test_a_login_that_cannot_assign_roles_is_never_left_to_trust_autostop(azure):
    azure.cloud.role["notActions"] = ["Microsoft.Authorization/*/Write"]
    timer = Autostop(idle_seconds=60)
    group = azure.launch(autostop=timer)
    assert "identity" not in group.placement["machine"]
    assert azure.driver.launch_notes(azure.offer, group.resources, timer)[0].startswith("If your Azure login")
    market = PricedMarket("azure", Capabilities())

    def only_note():
        azure.offers(market)
        notes = azure.driver.launch_notes(azure.offer, group.resources, timer)
        return notes[0] if len(notes) == 1 else None

    azure.until(only_note)
    assert re.match("Since your Azure login.*only while the server is running", only_note())
    assert (azure.driver.ending(group)["kind"], azure.driver.chooses_power_off(group)) == ("call", False)
    azure.config = {"azure": {"remote_identity": "NO_UPLOAD"}}
    assert "identity" not in azure.launch(autostop=timer).placement["machine"]
    (note,) = azure.driver.launch_notes(azure.offer, group.resources, timer)
    assert "only while the server is running" in note


def test_the_users_own_group_network_identity_and_tags_are_used_and_left_alone(azure):
    home, cloud = GROUP.format(group="mine"), azure.cloud
    network = f"{home}/providers/Microsoft.Network/virtualNetworks/corp"
    subnets = [
        {"id": f"{network}/subnets/{name}", "name": name, "properties": {}} for name in ("GatewaySubnet", "a")
    ]
    identity = f"{home}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/reader"
    own = {"resource_group_vm": "mine", "vpc_name": "CORP", "use_internal_ips": True, "labels": {"team": "x"}}
    azure.config = {"azure": own | {"remote_identity": [{"other-*": "NO_UPLOAD"}, {"*": "reader"}]}}
    cloud.store[home] = {"id": home, "location": "westus"}
    cloud.keep(identity, {"location": "westus", "properties": {"clientId": "c-1"}})
    cloud.keep(network, {"location": "eastus"})["properties"]["subnets"] = subnets
    before = set(cloud.store)
    group = azure.launch(labels={"run": "7"})
    (machine,), (interface,) = cloud.held("virtualMachines"), cloud.held("networkInterfaces")
    assert (
        machine["tags"].items() >= {"team": "x", "run": "7"}.items() and cloud.held("publicIPAddresses") == []
    )
    assert interface["properties"]["ipConfigurations"][0]["properties"]["subnet"]["id"].endswith("/a")
    assert machine["identity"]["userAssignedIdentities"] == {identity: {}}
    assert b"AZURE_CLIENT_ID=c-1" in base64.b64decode(asked(group)["osProfile"]["customData"])
    azure.remove(group)
    assert set(cloud.store) == before
    with pytest.raises(BadRequest, match="no virtual network"):
        azure.group(offer={"region": "westus"})
    with pytest.raises(BadRequest, match="cannot be an Azure tag"):
        azure.group(labels={"a/b": "c"})


def test_a_lack_of_capacity_that_shows_late_fails_over_and_leaves_nothing(azure):
    group, azure.cloud.fails_later = azure.group(), "AllocationFailed"
    azure.create(group)
    assert [type(node.failure) for node in azure.nodes(group)] == [NoCapacity]
    azure.remove(group)
    assert azure.leftovers() == []
    azure.stop(group := azure.launch())
    for azure.cloud.link_header in ("Azure-AsyncOperation", "Location"):
        azure.cloud.fails_later = "AllocationFailed"
        azure.cloud.fail("poll", Answer(202, {"status": "InProgress"}), times=2)
        with pytest.raises(NoCapacity):
            azure.start(group)


def test_an_eviction_a_stop_and_a_halt_are_told_apart(azure):
    group = azure.launch(offer={"use_spot": True})
    (machine,) = azure.cloud.living
    azure.stop(group)
    assert states(azure, group) == [("stopped", None, False)]
    azure.start(group)
    machine.stop()
    assert states(azure, group) == [("stopped", "Azure took the spot machine back", True)]
    azure.start(group)
    machine.fields["is_halted"] = True
    assert states(azure, group)[0][0] == "stopping" and machine.state == "stopped"
    with pytest.raises(BadRequest, match="takes no spot"):
        azure.group(2, H100 | {"use_spot": True}, network_tier="best")


def test_a_404_that_is_not_azures_own_proves_nothing(azure):
    group = azure.launch()
    for answer in (Answer(404, "<html>", undeclared="any proxy"), error(404, "SubscriptionNotFound")):
        azure.cloud.fail("get_machine", answer, times=3)
        with pytest.raises(Exception, match=r"404|SubscriptionNotFound"):
            azure.delete(group)
        azure.cloud.heal()


def test_a_virtual_gpu_is_not_running_until_its_driver_is_in(azure):
    offer = {"instance_type": "Standard_NV36ads_A10_v5", "accelerators": {"A10": 1}}
    group = azure.group(offer=offer, image_id={"*": "docker:ubuntu"})
    assert b"nvidia-container-toolkit" in base64.b64decode(asked(group)["osProfile"]["customData"])
    with pytest.raises(NotReady):
        azure.create(group)
    assert [node.state for node in azure.create(group)] == ["pending"]
    azure.cloud.living[0].fields["extension"] = [{"code": "ProvisioningState/failed/14", "message": "no"}]
    assert "could not install" in azure.nodes(group)[0].failure.message
    azure.cloud.living[0].fields["extension"] = [{"code": "ProvisioningState/succeeded"}]
    azure.await_state(group, "running")


def test_offers_get_live_prices_and_lose_what_the_subscription_may_not_have(azure, monkeypatch):
    may_answer, read_sizes = threading.Event(), sizes.sizes_in

    async def slow_sizes(*arguments):
        await asyncio.to_thread(may_answer.wait, 60)
        return await read_sizes(*arguments)

    monkeypatch.setattr(sizes, "sizes_in", slow_sizes)
    name, regions = H100["instance_type"], ("eastus", "westus", "uksouth")
    machine = Machine(instance_type=name, cpus=96, memory_gb=1900, accelerator="H100", count=8)
    listed = PricedMarket(
        "azure", Capabilities(), [machine.with_prices((i, 98, 30) for i in range(3))], [*map(Place, regions)]
    )
    meter = {"armSkuName": name, "armRegionName": "uksouth", "unitOfMeasure": "1 Hour", "productName": "VM"}
    azure.cloud.meters = [
        meter | {"skuName": "ND", "retailPrice": 90},
        meter | {"skuName": "ND", "retailPrice": 99, "productName": "VM Windows"},
        meter | {"skuName": "ND Spot", "retailPrice": 20},
        meter | {"skuName": "ND Low Priority", "retailPrice": 18},
    ]
    azure.cloud.restricted = {(name, "eastus")}
    azure.cloud.quotas = {"westus": {"cores": 100, "lowPriorityCores": 100, f"{name}Family": 0}}
    assert azure.offers(listed).notes == []  # it does not wait
    may_answer.set()
    own = [(1, NOT_OFFERED, 30), (2, 90, 20)]
    azure.until(lambda: list(azure.offers(listed).market.machines[0].prices()) == own)
    offers = azure.offers(listed)
    assert offers.read_at and offers.notes[0].startswith("3 of Azure's GPU offers")
    for region, why in (("eastus", "may not use"), ("westus", "takes 96 vCPUs")):
        with pytest.raises(QuotaExceeded, match=why):
            azure.group(offer=H100 | {"region": region})


def test_az_login_and_a_federated_token_sign_in_too(azure):
    plain = {name: value for name, value in azure.variables.items() if not name.startswith("AZURE_")}
    azure.write("token", f"{azure.cloud.key}\r\n")
    del azure.variables["AZURE_CLIENT_SECRET"]
    azure.variables["AZURE_FEDERATED_TOKEN_FILE"] = str(azure.folder / "token")
    assert azure.identify() == SUBSCRIPTION
    profile = {"subscriptions": [{"id": "other"}, {"id": SUBSCRIPTION, "isDefault": True}]}
    azure.write(".azure/azureProfile.json", "\ufeff" + json.dumps(profile))
    azure.write(".azure/msal_token_cache.json", "{}")
    token = json.dumps({"accessToken": azure.cloud.token_for(azure.cloud.key)["access_token"]})
    azure.write("bin/az", f"#!/bin/sh\necho \"$*\" | grep -q {SUBSCRIPTION} && echo '{token}'")
    (azure.folder / "bin/az").chmod(0o755)
    azure.variables = plain | {"PATH": f"{azure.folder}/bin:/usr/bin:/bin"}
    azure.check()
    azure.config = {"azure": {"remote_identity": "LOCAL_CREDENTIALS"}}
    assert sorted(azure.driver.home_files(azure.group())) == [
        ".azure/azureProfile.json",
        ".azure/msal_token_cache.json",
    ]
    azure.write("bin/az", "#!/bin/sh\necho 'ERROR: AADSTS700082: The refresh token has expired.' >&2; exit 1")
    azure.restart()
    with pytest.raises(CredentialsError, match="has expired"):
        azure.check()


def test_with_the_server_off_a_node_deallocates_itself_and_its_result_is_fetched(open_rig, tmp_path):
    azure, user = open_rig(AzureRig, boots=True), User(tmp_path / "user")
    azure.write_prices(tmp_path / "prices")
    variables = {name: value for name, value in azure.variables.items() if "AZURE" in name}
    user.environment |= variables | {"ANYSKY_CATALOG_DIR": str(tmp_path / "prices")}
    try:
        script = "until [ -e /go ]; do sleep 0.1; done; echo finished"
        user.launch("c", "-d", "-i", "0", script, infra="azure")
        user.await_job("c", 1, "RUNNING")
        user.kill_server()
        (machine,) = azure.cloud.living
        machine.guest.run("touch /go")
        until(lambda: machine.state == "stopped", what="the node to deallocate itself")
        assert machine.guest.read("/powered-off") is None
        until(lambda: user.cluster("c")["status"] == "STOPPED")
        assert (user.job("c", 1)["status"], machine.guest.boots) == ("SUCCEEDED", 2)
    finally:
        user.leave()


def test_a_spot_node_hears_of_its_eviction_and_deletes_itself_once_it_may(open_rig):
    azure = open_rig(AzureRig, boots=True)
    group = azure.launch(offer={"use_spot": True})
    (node,) = azure.nodes(group)
    poll = azure.driver.notice(group, node)["poll"]
    request = (poll["url"], None, poll["headers"])
    ask = f"from urllib.request import *; print(urlopen(Request{request}).read())"
    for kind in ("Freeze", "Preempt"):
        azure.cloud.events = [{"EventType": kind, "Resources": [node.id], "EventStatus": "Scheduled"}]
        heard = azure.shell(group, node, f'python3 -c "{ask}"')
        assert bool(re.search(poll["pattern"], heard)) == (kind == "Preempt")
    azure.set_power_off(group, deletes=True)
    azure.cloud.living[0].guest.run("su azureuser -c 'sudo -n sh -c poweroff'")
    until(lambda: azure.cloud.living == [], what="the node to delete itself")
    azure.remove(group)
    assert azure.leftovers() == []
