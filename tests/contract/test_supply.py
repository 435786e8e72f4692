"""How tools are chosen, and how getting them fails. On `local`, with scripts in place of the releases."""

import hashlib
import platform
import re
from pathlib import Path

import yaml

from tests.agent.test_tools import tar_of, zip_of
from tests.beds.mirror import serving

DOCS = Path(__file__).parents[2] / "docs" / "tools.md"
ECHO = b'#!/bin/sh\necho "${0##*/} ran: $* ${CLOUDSDK_PYTHON##*/}" "$(cat)"\n'


def without_tools(sky):
    """A script's first line, which hides the tools that this computer has."""
    hidden = sky.folder / "system"
    hidden.mkdir()
    for program in ("cat", "rm"):
        (hidden / program).symlink_to(f"/bin/{program}")
    return f"PATH={sky.bin}:{hidden}:$ANYSKY_NODE_FOLDER/shims/last\n"


def test_tools_come_on_first_use_and_failures_name_the_fix(sky):
    def pin(name, content, sha256=None):
        mirror.files[f"/{name}"] = content
        sha256 = sha256 or hashlib.sha256(content).hexdigest()
        return {platform.machine(): {"url": f"{mirror.url}/{name}", "sha256": sha256}}

    def lines(script):
        return sky("exec", "c", sky.task(run=only_ours + script)).stdout.splitlines()

    only_ours = without_tools(sky)
    gcloud = [(f"google-cloud-sdk/bin/{name}", ECHO) for name in ("gcloud", "gsutil")]
    with serving(sky.folder) as mirror:
        pins = {
            "aws": pin("aws.zip", zip_of(("aws/dist/aws", ECHO), ("aws/install", b""))),
            "gcloud": pin("gcloud.tgz", tar_of(*gcloud)),
            "python": pin("python.tgz", tar_of(("python/bin/python3", ECHO))),
            "s5cmd": pin("s5cmd", ECHO),
            "rclone": pin("rclone", ECHO, sha256="0" * 64),
        }
        sky.configure(tools={"pins": pins})
        sky.launch("c", "--num-nodes", 2, "true")
        assert mirror.requests == []

        both = sky("exec", "c", "--num-nodes", 2, only_ours + "echo input | aws s3 'a b' 2>/dev/null").stdout
        assert both.count("aws ran: s3 a b  input") == 2
        assert len(mirror.askers("/aws.zip")) == 1

        sky.write("bin/s5cmd", "#!/bin/sh\necho own").chmod(0o755)
        said = lines(f"gsutil ls; s5cmd; rm {sky.bin}/s5cmd; hash -r; s5cmd; rclone; uv; az; echo $?")
        said = [line.strip() for line in said if "installing" not in line]
        assert said[:3] == ["gsutil ran: ls python3", "own", "s5cmd ran:"]
        assert re.search("supply rclone: .* not the pinned 0+. Install it .*`tools.pins`", said[3])
        assert re.search(r"supply uv \S+: ANYSKY_OFFLINE is set. .*`tools.mirror`", said[4])
        assert ("supply az: ANYSKY_OFFLINE is set" in said[5], said[6]) == (True, "127")

        # A corrected pin reaches a live cluster, and a tool that was deleted comes back.
        sky.configure(tools={"pins": pins | {"rclone": pin("rclone", ECHO)}})
        script = 'rclone && aws && rm -r "$ANYSKY_NODE_FOLDER"/../../tools/aws-*.* && aws again'
        done = sky.launch(
            "c", only_ours + f'[ "$ANYSKY_NODE_RANK" = 1 ] || {{ {script}; }}', "--num-nodes", 2
        )
        assert "rclone ran" in done.stdout and "aws ran: again" in done.stdout


def test_bad_pins_are_refused_where_they_stand_and_the_docs_example_is_good(sky):
    [example] = re.findall(r"```yaml\n(.*?)```", DOCS.read_text(), re.DOTALL)
    bad = yaml.safe_load(example.replace("SHA256", "a" * 64))
    bad["tools"]["pins"] |= {"../x": {}, "uv": {"x86_64": {"url": "ftp://a", "sha256": "12"}}}
    sky.configure(**bad)
    said = sky.launch("c", "true", expect=1).stderr
    assert said.count("config.yaml:") == 3
    assert all(each in said for each in ("not a program's name", "not a URL", "not a SHA-256"))
