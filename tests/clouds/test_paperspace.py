import dataclasses

import pytest

from anysky.agent.ending import release_call
from anysky.catalog.price_list import read_price_list
from anysky.providers.errors import BadRequest, NoCapacity, NotSetUp
from anysky.spec.resources import ResourceSpec
from tests.clouds.kit.fake import Answer
from tests.clouds.paperspace_rig import PaperspaceRig


@pytest.fixture
def rig(open_rig):
    return open_rig(PaperspaceRig)


def asked(rig):
    return rig.cloud.living[-1].fields["asked"]


def test_every_row_of_the_catalog_can_be_launched(rig, shared_data):
    market = read_price_list("paperspace", shared_data / "catalog/paperspace/vms.csv").market("paperspace")
    kinds = [each.instance_type for each in market.machines]
    rig.cloud.page_size = 100
    rig.cloud.templates = {"gpu": ("mliab-u22-241101", kinds), "cpu": ("prod-u22-cpu-241018", kinds)}
    assert len(kinds) == 19
    for machine in market.machines:
        ((place, *_),) = machine.prices()
        cards = {machine.accelerator: machine.count} if machine.accelerator else None
        group = rig.group(
            offer={
                "instance_type": machine.instance_type,
                "region": market.places[place].region,
                "accelerators": cards,
            }
        )
        rig.create(group)
        sent = asked(rig)
        assert (sent["machineType"], sent["region"]) == (machine.instance_type, "East Coast (NY2)")
        assert sent["templateId"] == ("cpu" if machine.instance_type.startswith("C") else "gpu")
        assert ("enableNvlink" in sent, "networkId" in sent) == (
            machine.count == 8,
            machine.accelerator == "H100",
        )


def test_the_newest_template_that_fits_and_the_next_size_of_disk_are_chosen(rig):
    def chosen(**options):
        placement = rig.group(**options).placement
        return placement["template"], placement["disk"]

    assert chosen() == ("t-new", 250)
    assert chosen(offer={"instance_type": "V100"}, disk_size=257) == ("t-old", 500)
    assert chosen(image_id={"*": "t-mine"}, disk_size=10) == ("t-mine", 100)
    with pytest.raises(BadRequest, match="largest disk"):
        chosen(disk_size=2001)
    with pytest.raises(BadRequest, match="no Ubuntu template for P4000"):
        chosen(offer={"instance_type": "P4000"})


def test_a_machine_that_is_off_is_told_apart_by_its_last_event(rig):
    group = rig.launch()
    (machine,) = rig.cloud.living
    machine.stop()
    machine.fields["event"] |= {"name": "start", "state": "in progress"}
    assert [node.state for node in rig.nodes(group)] == ["pending"]
    machine.fields["event"] |= {"state": "error", "error": "No hosts"}
    (node,) = rig.nodes(group)
    assert node.state == "stopped" and isinstance(node.failure, NoCapacity) and "No hosts" in node.reason


def test_only_a_real_date_of_deletion_means_gone(rig):
    group = rig.launch()
    for date, state in [("1970-01-01T00:00:00.000Z", "running"), ("2026-01-02T00:00:00.000Z", "gone")]:
        rig.cloud.living[0].fields["deleted"] = date
        assert [node.state for node in rig.nodes(group)] == [state]


def test_a_page_that_promises_more_without_a_cursor_is_no_listing(rig):
    rig.launch()
    rig.cloud.fail("list", Answer(200, {"items": [], "hasMore": True}))
    assert rig.find_tagged() == ([], ["Cannot look in paperspace: Paperspace sent only a part of a listing."])


def test_the_key_of_the_clis_current_team_is_used(rig):
    rig.write(".paperspace/config.json", "{}")
    rig.write(".paperspace/credentials.toml", f'version = 1\n[keys]\nother = "no"\nlab = "{rig.cloud.key}"\n')
    with pytest.raises(NotSetUp, match="no key for the current team"):
        rig.identify()
    rig.write(".paperspace/config.toml", 'team = "lab"\n')
    assert rig.identify() == "team1"


def test_a_node_can_stop_and_delete_itself(rig):
    group = rig.launch()
    for down, state in [(False, "stopped"), (True, "gone")]:
        release_call.make(rig.driver.release_call(group, down), group.known_ids[0])
        assert [node.state for node in rig.nodes(group)] == [state]


def test_ports_are_opened_in_the_machines_own_firewall(open_rig):
    rig = open_rig(PaperspaceRig, boots=True)
    group = rig.launch(ports=("80",))
    assert "ufw allow 80/tcp" in group.placement["boot_script"]
    (node,) = rig.nodes(group)
    ufw = "printf '#!/bin/sh\\necho $* >>/tmp/rules' | sudo tee /usr/sbin/ufw && sudo chmod 755 /usr/sbin/ufw"
    rig.shell(group, node, ufw)
    rig.open_ports(dataclasses.replace(group, resources=ResourceSpec(ports=("80", "9000-9010"))))
    assert rig.shell(group, node, "cat /tmp/rules") == "allow 80/tcp\nallow 9000:9010/tcp\n"
