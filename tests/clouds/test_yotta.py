import pytest

from anysky.providers.clouds.yotta import shape_of
from anysky.providers.errors import BadRequest, UnknownOutcome
from tests.clouds.kit.fake import Answer
from tests.clouds.yotta_rig import YottaRig, error


def test_a_type_asks_for_its_share_of_each_card():
    assert list(shape_of("8x_240c_920g_RTX5090", []).values()) == ["NVIDIA_RTX_5090_32G", 8, 30, 115]
    assert shape_of("1x_8c_64g_RTXA6000", ["NVIDIA_RTX_A6000_48G"])["gpuType"] == "NVIDIA_RTX_A6000_48G"
    with pytest.raises(BadRequest, match="has no 1x_8c_64g_T4"):
        shape_of("1x_8c_64g_T4", [])


def test_an_error_may_come_as_a_200(open_rig):
    yotta = open_rig(YottaRig)
    yotta.write(".yotta/config", f"[default]\napi_key = {yotta.cloud.key}\n")
    yotta.write(".yotta/credentials", "apikey=stale")
    for code, kind in ((10001, BadRequest), (10002, UnknownOutcome)):
        yotta.cloud.fail("create", error(200, code, "it failed", undeclared="the SDK's tests"))
        with pytest.raises(kind, match="it failed"):
            yotta.create(yotta.group())


def test_a_pod_is_gone_only_if_yotta_says_so_and_one_that_was_stopped_is_deleted(open_rig):
    yotta = open_rig(YottaRig)
    group = yotta.launch()
    assert yotta.get_instance(group, "1") is None
    yotta.cloud.fail("pod", Answer(404, "no route", undeclared="any proxy"))
    with pytest.raises(BadRequest):
        yotta.get_instance(group, group.known_ids[0])
    yotta.cloud.living[0].stop()
    assert [node.state for node in yotta.nodes(group)] == ["gone"] and yotta.cloud.living == []
