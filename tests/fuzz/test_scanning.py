"""Text that is not ours, which we search or add lines to: scripts, SSH configs and hosts files."""

import contextlib
import re
from unittest import mock
from urllib.parse import quote

from hypothesis import strategies as st

from anysky.agent.environment import host_names
from anysky.client.files import git_source
from anysky.client.setup import ssh_config
from anysky.planner.script_needs import Provisions, script_warnings
from anysky.spec.hiding import scrubbed
from anysky.spec.task import TaskSpec
from tests.fuzz.effort import fuzzed, mangled

SCRIPTS = mangled('echo "a $(b)" # sudo c\nA=1 time aws s3 ls $B\nif sudo apt x; then gsutil ls gs://b; fi')
SECRETS = st.text(st.characters(codec="ascii", min_codepoint=32, max_codepoint=126)).map("hush{}".format)


@fuzzed(SCRIPTS)
def test_a_scripts_warnings_name_lines_that_it_has_and_none_in_a_comment(script):
    def warned_lines(run):
        warnings = script_warnings(TaskSpec(run=run, envs={"B": "$B"}), "ssh", Provisions(root="hosts"))
        return [int(re.match(r"Line (\d+) of `run`", each)[1]) for each in warnings]

    lines = script.splitlines()
    assert all(1 <= number <= len(lines) for number in warned_lines(script))
    assert warned_lines("\n".join(f"# {line}" for line in lines)) == []
    assert warned_lines(f"sudo ls\n{script}")[-1] == 1


@fuzzed(SCRIPTS, SECRETS)
def test_a_secret_is_taken_out_wherever_it_stands(script, secret):
    assert secret not in scrubbed({"run": [f"{secret}{script}{secret}"]}, [secret])["run"][0]


@fuzzed(SECRETS, st.sampled_from(["https://me:{}@git.test/a", "http://{}@git.test:8/a"]))
def test_no_token_stays_in_a_repositorys_url(token, url):
    git = git_source._Git(url.format(quote(token, safe="")))
    assert (git.url, git._secret) == (re.sub(r"//.*@", "//", url), token)
    assert "hush" not in " ".join(git._settings)


@fuzzed(mangled('Include "mine/*"\r\nHost a b\n  User me\n'))
def test_a_users_ssh_config_gains_our_include_once_and_loses_nothing(write, text):
    own = write("")
    edited = ssh_config._including(text, own)
    assert edited.endswith(f'\nInclude "{own}"\n{text}')
    assert ssh_config._including(edited, own) == edited


@fuzzed(mangled(b"127.0.0.1 localhost\r\n# caf\xe9\n::1 ip6"))
def test_a_hosts_file_keeps_its_own_lines_and_only_our_latest(new_folder, content):
    (hosts := new_folder() / "etc-hosts").write_bytes(content)
    with contextlib.chdir(hosts.parent), mock.patch.object(host_names, "_SYSTEM", str(hosts)):
        host_names.publish({"old": "127.0.0.2"}, is_shared=False)
        host_names.publish({"new": "127.0.0.3"}, is_shared=False)
    assert hosts.read_bytes().splitlines() == [*content.splitlines(), b"127.0.0.3 new  # anysky"]
