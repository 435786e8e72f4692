"""Volumes through the command line and the SDK, on `local`."""

import sys

import pytest


def listed(user, *flags):
    return {each["name"]: each for each in user.json("volumes", "ls", *flags)}


@pytest.mark.long
def test_a_folder_outlasts_clusters_and_a_clusters_own_goes_with_it(regular):
    sky = regular
    sky.write("keep.yaml", "\ufeffName: keep\r\ntype: Folder\r\ninfra: aws\r\n")
    sky("volumes", "apply", "keep.yaml", "--infra", "local", "-y")
    volumes = {
        "~/all": "keep",
        "out": {"name": "keep", "sub_path": "runs/it's 1"},
        "~/tmp": {"size": "1GB"},
    }
    sky.write("work/out/stale", "from the workdir")
    task = sky.task(volumes=volumes, workdir="work", run="echo one >out/result; echo two >~/tmp/scratch")
    said = sky("launch", "-y", "-c", "a", task).stderr
    assert "Volume keep pins the task to local." in said and "is deleted with the cluster" in said

    keep, own = listed(sky).values()
    assert [(each["status"], each["usedby_clusters"]) for each in (keep, own)] == [("IN_USE", ["a"])] * 2
    assert (keep["is_ephemeral"], own["is_ephemeral"]) == (False, True)
    sky("stop", "-y", "a")
    assert "in use by a" in sky("volume", "delete", "-y", "--purge", "keep", expect=1).stderr
    other = sky.task(volumes={"~/new": "keep"})
    assert "fixed when it is made" in sky("launch", "-y", "-c", "a", other, expect=1).stderr
    sky("start", "-y", "a")
    assert sky("exec", "a", "cat ~/tmp/scratch ~/all/runs/*/result").stdout == "two\none\n"

    sky("down", "-y", "a")
    assert [(name, each["status"]) for name, each in listed(sky).items()] == [("keep", "READY")]
    assert [path.name for path in (sky.state / "volumes").rglob("*") if path.is_file()] == ["result"]
    sky("volumes", "delete", "-y", "ke*")
    assert not listed(sky) and not list((sky.state / "volumes").iterdir())


def test_the_sdk_lists_a_folder_that_exists_and_never_deletes_it(regular):
    data = regular.write("mine/data", "precious")
    script = f"""
import pytest, anysky as sky
wish = dict(name="mine", type="folder", infra="local", use_existing=True)
volume = sky.volumes.Volume.from_yaml_config(wish | dict(config=dict(host_path={str(data.parent)!r})))
for _ in range(2):
    sky.get(str(sky.volumes.apply(volume)))
(record,) = sky.get(sky.volumes.ls(names=["mine"]))
print(record["status"], record.name_on_cloud)
volume.name = "again"
with pytest.raises(ValueError, match="listed already, as volume mine"):
    sky.volumes.apply(volume)
with pytest.raises(ValueError, match="there is no folder /no/such"):
    sky.volumes.apply(sky.volumes.Volume(**wish | dict(name="typo"), config=dict(host_path="/no/such")))
with pytest.raises(ValueError, match="exists with another `use_existing`"):
    sky.volumes.apply(sky.volumes.Volume("mine", "folder"))
sky.get(sky.volumes.delete(["mine"]))
with pytest.raises(sky.exceptions.VolumeNotFoundError):
    sky.volumes.delete(["mine"])
"""
    assert regular.run(sys.executable, "-c", script).stdout == f"READY {data.parent}\n"
    assert data.read_text() == "precious"
