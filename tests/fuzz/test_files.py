"""The files that people write: the same however they were saved, and a clear error for anything else."""

import contextlib
import json
import math
from pathlib import Path

import pytest
import yaml
from hypothesis import example
from hypothesis import strategies as st

from anysky.catalog.csv_table import UnreadablePrices
from anysky.catalog.listings import read_listings
from anysky.client.calls.certificates import pem_text
from anysky.client.files.ignore_patterns import IgnorePatterns
from anysky.errors import InvalidInputError
from anysky.providers.clouds.oci.signing import read_profile
from anysky.providers.errors import CredentialsError, NotSetUp
from anysky.providers.key_files import KeyFiles
from anysky.providers.kubernetes import kubeconfig
from anysky.spec import config, config_editing
from anysky.spec.clouds import oci
from anysky.spec.clouds.lambda_cloud import CLOUD
from anysky.spec.env_files import read_env_file
from anysky.spec.pools import load_node_pools
from anysky.spec.problems import Report
from anysky.spec.task_file import parse_task_file, read_task_file
from anysky.spec.text import read_text
from anysky.spec.volume_file import read_volume
from anysky.spec.yaml_documents import parse_documents
from anysky.storage import s3_keys
from anysky.storage.access import Access
from anysky.storage.bucket import NoCredentials
from tests.fuzz.effort import WAYS_TO_SAVE, fuzzed, mangled, saved

YAML = ("\n  ", "\n---\n", "- ", ": ", "? ", "&a ", "*a", "<<: ", "!!set ", "!!int ", "|\n", "~", '"\\ud800"')
TASK = """\
name: café
resources: {accelerators: [H100:8, L4], cpus: 4+, ports: 80}
envs: &a {A: 1}
file_mounts:
  /data: s3://bucket/$A
run: |
  echo one \\
    two
"""
SERVICE = "service:\n  readiness_probe: /\n  replica_policy: {min_replicas: 1, max_replicas: 1}\nrun: x\n"
PIPELINE = "name: all\n---\nname: a\n---\nname: b\ndepends_on: [a]\n"
VOLUME = "name: keep\ntype: k8s-pvc\nsize: 10Gi\nlabels: {team: ml}\n"
CONFIG = "allowed_clouds: [aws]\ndb: postgresql://me:hush@db/x\nkubernetes:\n  pod_config: {a: [0644]}\n"
POOLS = "lab:\n  identity_file: ~/id\n  hosts:\n    - me@10.0.0.1\n    - {ip: box, port: 2222}\n"
VARIABLES = "# mine\nA=café\nexport B=\"two\nlines\"\nC=${A}/${D:-x} # why\nE='${A}'\n"
PRICES = (
    "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region\n"
    'small,,,2,8,0.096,0.035,east\nbig,H100,8,192,"2,048",98.32,,west\n'
)
KUBECONFIG = """\
current-context: a
clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1', certificate-authority-data: QQ==}}]
contexts: [{name: a, context: {cluster: c, user: u, namespace: 007}}]
users: [{name: u, user: {exec: {command: ./login}, client-key: key}}]
"""
OCI = """\
[DEFAULT]
user=ocid1.user.oc1..a
fingerprint=0a:1b
tenancy=ocid1.tenancy.oc1..b
region=us-ashburn-1
key_file=~/key.pem # TODO
"""
AWS = "[profile mine]\naws_access_key_id = A\naws_secret_access_key = 100%\n"
KEYS = {
    "ini": "[a]\nkey = '0123'\n",
    "json": '{"a":\n{"key": "0123"}}',
    "toml": '[a]\nkey = "0123"\n',
    "yaml": "a:\n  key: 0123\n",
}


def tasks_in(path):
    report = Report()
    tasks = [draft.finish(report, variables_may_wait=True) for draft in read_task_file(path, report).tasks]
    report.raise_errors()
    return tasks


def variables_in(path):
    variables = read_env_file(path, report := Report())
    report.raise_errors()
    return variables


def prices_in(path):
    found = read_listings(path)
    rows = [
        (each.machine.instance_type, each.machine.memory_gb, found.places[place].region, price)
        for each in found.listings
        for place, price, _ in each.machine.prices()
    ]
    assert all(price >= 0 and (memory is None or 0 < memory < math.inf) for _, memory, _, price in rows)
    return rows


def contexts_in(path):
    contexts = kubeconfig.load([str(path)], {"HTTPS_PROXY": "proxy"}).contexts.values()
    return [(each.name, each.namespace, each.user, each.fingerprint) for each in contexts]


def key_reader(format):
    return lambda path: KeyFiles(CLOUD, {}).require("key", (str(path), format, "a", "key"))


def oci_profile_in(path):
    path.with_name("key.pem").write_text("key")
    return read_profile(
        KeyFiles(oci.CLOUD, {"HOME": str(path.parent), "OCI_CLI_CONFIG_FILE": str(path)}), None
    )


def bucket_key_in(path):
    return s3_keys._section(Access({}, config.Config()), str(path), "mine")


def ignored_in(path):
    patterns = IgnorePatterns(path.read_bytes())
    return [name for name in ("a.log", "keep.log", "café", "b/c/d") if patterns.verdict(name.encode(), False)]


READERS = {
    "task": (tasks_in, TASK, InvalidInputError),
    "service": (tasks_in, SERVICE, InvalidInputError),
    "pipeline": (tasks_in, PIPELINE, InvalidInputError),
    "volume": (lambda path: read_volume(path, {}), VOLUME, InvalidInputError),
    "config": (lambda path: config.client_overrides({}, [str(path)]), CONFIG, InvalidInputError),
    "pools": (load_node_pools, POOLS, InvalidInputError),
    "env": (variables_in, VARIABLES, InvalidInputError),
    "prices": (prices_in, PRICES, UnreadablePrices),
    "kubeconfig": (contexts_in, KUBECONFIG, (CredentialsError, NotSetUp)),
    "oci": (oci_profile_in, OCI, (CredentialsError, NotSetUp)),
    "bucket key": (bucket_key_in, AWS, NoCredentials),
    "ignore": (ignored_in, "*.log\n![j-l]eep.[[:alpha:]]og\ncafé\nb/**/\\d\n", ()),
    "pem": (lambda path: pem_text(path.read_bytes()), "# Főtanúsítvány\n-----BEGIN X-----\nQQ==\n", ()),
    **{f"{kind} key": (key_reader(kind), text, (CredentialsError, NotSetUp)) for kind, text in KEYS.items()},
}


@pytest.fixture(autouse=True)
def no_settings_of_the_developer(write, monkeypatch):
    monkeypatch.setenv("ANYSKY_CONFIG", str(write("", "config.yaml")))


@pytest.mark.parametrize("kind", READERS)
def test_a_file_means_the_same_however_it_was_saved(write, kind):
    read, text, _ = READERS[kind]
    assert (clean := read(write(text)))
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"):
        assert read(write(saved(text, (encoding, "\r\n")))) == clean, encoding
    assert read(write(text.replace("\n", "\r"))) == clean


@pytest.mark.parametrize("kind", READERS)
def test_any_file_gives_a_value_or_our_own_error(write, kind):
    read, text, errors = READERS[kind]

    @fuzzed(mangled(text.encode(), pieces=[piece.encode() for piece in YAML]))
    @example(b"[" * 100_000)
    @example(b"\xff\xfe\x00")
    def check(content):
        with contextlib.suppress(errors):
            read(write(content))

    check()


@pytest.mark.parametrize("format", KEYS)
def test_a_key_of_digits_is_not_taken_for_a_number(write, format):
    assert key_reader(format)(write(KEYS[format])) == "0123"


@pytest.mark.parametrize("value", ["0123  # mine", "'0123' # it's 'mine'", '"0123"\t; mine'])
def test_a_comment_is_no_part_of_a_key(write, value):
    assert key_reader("ini")(write(f"[a] # [work]\nkey = {value}\n")) == "0123"


def test_a_comment_is_no_part_of_a_buckets_key_but_can_be_of_a_pass_phrase(write):
    assert bucket_key_in(write("[mine]\naws_access_key_id = A#1 # old\n")) == {"access_key_id": "A#1"}
    assert oci_profile_in(write(f"{OCI}pass_phrase=we are #1\n")).pass_phrase == "we are #1"


@pytest.mark.parametrize(
    ("format", "text"), [("json", '{\n"a": hush}'), ("toml", "[a]\nkey = hush\n"), ("yaml", "a:\n\thush: 1")]
)
def test_a_damaged_key_file_is_named_with_the_line_and_never_quoted(write, format, text):
    with pytest.raises(CredentialsError) as refused:
        key_reader(format)(path := write(text))
    assert refused.value.message == f"{path} is not valid {format.upper()}, at line 2"


def test_a_no_break_space_in_a_script_gets_a_warning():
    parse_task_file("name: a\nrun: python\xa0train.py", report := Report())
    (warning,) = report.warning_lines()
    assert warning.startswith("2:6: run: The script holds a no-break space")


@fuzzed(st.text(st.characters(codec="utf-8", exclude_characters="\r\0")), WAYS_TO_SAVE)
def test_any_text_is_read_as_it_was_written(write, text, way):
    assert read_text(write(saved(f"a: {text}", way))) == f"a: {text}"


WORDS = st.text(st.characters(codec="utf-8"), max_size=6)
DATA = st.recursive(
    WORDS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3), max_leaves=6
)


@fuzzed(st.dictionaries(WORDS, DATA, max_size=3), st.sampled_from([True, False, None]), cost=2)
def test_yaml_is_read_as_pyyaml_wrote_it_and_each_key_knows_its_place(data, flow):
    text = yaml.safe_dump(data, default_flow_style=flow, default_style='"')
    (document,) = parse_documents(text, report := Report())
    assert document == data and not report.errors
    marks = {key.value: key.start_mark for key, _ in yaml.compose(text, yaml.SafeLoader).value}
    assert document.key_places == {key: (mark.line + 1, mark.column + 1) for key, mark in marks.items()}


@fuzzed(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\0")), max_size=3))
def test_a_variable_in_single_quotes_is_taken_as_it_is(write, values):
    wanted = {f"V{number}": value for number, value in enumerate(values)}
    escaped = {name: value.replace("\\", "\\\\").replace("'", "\\'") for name, value in wanted.items()}
    assert variables_in(write("".join(f"{name}='{value}'\n" for name, value in escaped.items()))) == wanted


@fuzzed(st.lists(st.integers(1, 10**7), min_size=1, max_size=4), st.sampled_from([",.", ";,", "\t.", "\t,"]))
def test_prices_are_read_with_any_separator_and_decimal_mark(write, cents, marks):
    separator, point = marks
    rows = [("InstanceType", "vCPUs", "MemoryGiB", "Price", "Region")]
    rows += [(f"t{n}", "2", "8", f"{each // 100}{point}{each % 100:02}", "r") for n, each in enumerate(cents)]
    found = prices_in(write("\n".join(map(separator.join, rows))))
    assert [round(price * 100) for *_, price in found] == cents


@fuzzed(mangled("shell.strict=true", "kubernetes.pod_config.a=[1, {b: c}]", "aws.vpc_name=x", pieces=YAML))
@example("a\0")
def test_a_config_flag_gives_settings_that_the_server_accepts_or_an_error(flag):
    if "=" not in flag and Path(flag.replace("\0", "")[:200]).exists():
        return  # it names a file of this machine
    try:
        overrides = config.client_overrides({}, [flag])
    except InvalidInputError:
        return
    config.server_config(config.Config(), json.loads(json.dumps(overrides)))


@fuzzed(mangled(CONFIG, pieces=YAML), cost=2)
def test_a_config_comes_back_whole_from_its_masked_form(text):
    shown = config_editing.masked(text)
    with contextlib.suppress(InvalidInputError):
        assert config_editing.unmasked(shown, text) == text
