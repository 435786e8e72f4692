import pytest

from anysky.errors import InvalidInputError, NotSupportedError
from anysky.spec.config import Config, client_overrides, ineffective_keys, load_user_config, server_config
from anysky.spec.pools import PoolHost, load_node_pools


def labels(*names, value):
    return f"aws: {{labels: {{{', '.join(f'{name}: {value}' for name in names)}}}}}"


def test_each_layer_wins_over_the_one_before(write):
    write("state/config.yaml", labels(*"abcde", value="user"))
    write(".sky.yaml", labels(*"bcde", value="project"))
    task = {"aws": {"labels": dict.fromkeys("cde", "task")}}
    flags = [write("flag.yaml", labels(*"de", value="file")), "aws.labels.e=3.10"]
    merged = client_overrides(task, flags)["aws"]["labels"]
    assert merged == {"a": "user", "b": "project", "c": "task", "d": "file", "e": "3.10"}


def test_which_files_are_read(write, monkeypatch):
    assert load_user_config().data == {}
    write(".sky/config.yaml", "infra: aws")
    assert load_user_config().get("infra") == "aws"
    write("state/config.yaml", "# nothing")
    assert load_user_config().data == {}
    monkeypatch.setenv("SKYPILOT_GLOBAL_CONFIG", write("other.yaml", "infra: gcp"))
    monkeypatch.setenv("ANYSKY_PROJECT_CONFIG", write("project.yaml", "shell: {strict: on}"))
    assert client_overrides({}, []) == {"infra": "gcp", "shell": {"strict": True}}
    monkeypatch.setenv("SKYPILOT_CONFIG", write("only.yaml", "infra: local"))
    assert client_overrides({}, []) == {"infra": "local"}
    monkeypatch.setenv("ANYSKY_CONFIG", "missing.yaml")
    with pytest.raises(InvalidInputError, match="ANYSKY_CONFIG names missing"):
        load_user_config()


def test_values_are_stored_in_one_form(write):
    write("state/config.yaml", "allowed_clouds: [AWS, k8s, Cloudflare]\nprovision: {lost_node_timeout: 2m}")
    config = load_user_config()
    assert config.get("allowed_clouds") == ["aws", "kubernetes", "cloudflare"]
    assert config.get("provision.lost_node_timeout") == 120
    assert (Config().get("provision.lost_node_timeout"), config.get("allowed_clouds.x", 5)) == (60, 5)


def test_errors_have_places(write):
    write("state/config.yaml", "allowed_cloud: [aws]\nkubernetes:\n  ports: nope\nhooks: []")
    with pytest.raises(InvalidInputError) as refusal:
        load_user_config()
    first, second, third = str(refusal.value).splitlines()
    assert first.endswith("config.yaml:1:1: Unknown key 'allowed_cloud'. Did you mean 'allowed_clouds'?")
    assert "config.yaml:3:10: kubernetes.ports:" in second
    assert "Hooks belong to a task" in third


@pytest.mark.parametrize(
    ("flag", "error"),
    [
        ("shell.strikt=true", "Did you mean 'strict'"),
        ("shell.strict=maybe", "--config: shell.strict: 'maybe'"),
        ("a..b=1", "not a key"),
        ("allowed_clouds=[aws", "not valid YAML"),
        ("missing.yaml", "no such file"),
    ],
)
def test_bad_flags(flag, error):
    with pytest.raises(InvalidInputError, match=error):
        client_overrides({}, [flag])


def test_lists_are_replaced_and_null_unsets(write):
    write("state/config.yaml", "infra: aws\nssh: {allowed_node_pools: [a]}\nshell: {strict: true}")
    config = Config(client_overrides({}, ["ssh.allowed_node_pools=[b, c]", "infra=null", "shell="]))
    assert config.get("ssh.allowed_node_pools") == ["b", "c"]
    assert (config.get("infra"), config.get("shell.strict")) == (None, True)


def test_pod_settings_merge_by_name_and_merging_twice_changes_nothing():
    def pod(**spec):
        return {"kubernetes": {"pod_config": {"spec": spec}}}

    def container(args, **env):
        return [{"args": args, "env": [{"name": name, "value": value} for name, value in env.items()]}]

    base = Config(pod(containers=container(["a"], A="1", B="1"), tolerations=[{"key": "x"}]))
    top = pod(containers=container(["b"], B="2", C="2"), tolerations=[{"key": "y"}])
    both = pod(containers=container(["b"], A="1", B="2", C="2"), tolerations=[{"key": "x"}, {"key": "y"}])
    assert base.overlaid(top).data == base.overlaid(top).overlaid(top).data == both


def test_a_config_cannot_be_changed():
    data = {"allowed_clouds": ["aws"]}
    config = Config(data)
    for clouds in (data["allowed_clouds"], config.data["allowed_clouds"], config.get("allowed_clouds")):
        clouds.append("gcp")
    assert config.get("allowed_clouds") == ["aws"]


def test_a_client_cannot_override_the_servers_own_keys():
    server = Config({"allowed_clouds": ["aws"], "slurm": {"submit_as_user": True}})
    overrides = {"allowed_clouds": ["local"], "slurm": {"submit_as_user": False, "cpu_partition": "a"}}
    config = server_config(server, overrides)
    assert config.data == {"allowed_clouds": ["aws"], "slurm": {"submit_as_user": True, "cpu_partition": "a"}}
    assert [note.split("`")[1] for note in config.notes] == ["allowed_clouds", "slurm.submit_as_user"]
    assert server_config(server, {"allowed_clouds": None}).get("allowed_clouds") == ["aws"]
    widening = {"admin_policy": None, "auth": {"proxy_header": "Me"}, "workspaces": {"default": {}}}
    guarded = server.overlaid({"admin_policy": "a.B"})
    assert server_config(guarded, widening) == guarded
    with pytest.raises(InvalidInputError, match="Unknown key"):
        server_config(server, {"nonsense": 1})


def test_the_servers_own_file_comes_back_without_notes_or_secrets(write):
    write(
        "state/config.yaml",
        "allowed_clouds: [aws]\ndb: pg://a:hunter2@b\napi_server: {service_account_token: hunter2}",
    )
    server, overrides = load_user_config(), client_overrides({}, [])
    assert "hunter2" not in f"{overrides}{server}"
    config = server_config(server, overrides)
    assert (config, config.notes) == (server, [])


def test_keys_with_no_effect_get_a_note_or_an_error():
    data = {"shell": {"strict": True}, "lambda": {"vpc_name": "v"}, "ssh": {"pod_config": {"a": 1}}}
    assert ineffective_keys(data | {"active_workspace": "default"}, ["local"]) == []
    assert ineffective_keys(data, ["ssh"]) == [
        "Config: `ssh.pod_config` has no effect: a pool's hosts are used directly, with no Kubernetes."
    ]
    with pytest.raises(NotSupportedError, match=r"lambda\.vpc_name"):
        ineffective_keys(data, ["lambda"])
    assert ineffective_keys({"admin_policy": "a.B", "db": "x", "workspaces": {"team": {}}}, []) == []
    with pytest.raises(NotSupportedError, match=r"rbac\.roles"):
        ineffective_keys({"rbac": {"roles": {"user": {}}}}, [])


def test_pool_defaults_are_folded_into_hosts(write, tmp_path):
    assert load_node_pools() == {}
    write(".sky/ssh_node_pools.yaml", "old: {hosts: [a]}")
    assert load_node_pools()["old"].hosts == (PoolHost("a"),)
    hosts = (
        "[a, me@b:2222, 'fd00::1', '[fd00::2]:23', {ip: me@c, user: you, password: 0123, identity_file: k}]"
    )
    write(
        "state/ssh_node_pools.yaml",
        f"lab: {{user: u, identity_file: ~/id, jump_host: 'j:1,k', hosts: {hosts}}}",
    )
    (pool,) = load_node_pools().values()
    key = str(tmp_path / "id")
    assert pool.hosts == (
        PoolHost("a", "u", None, key, None, "j:1,k"),
        PoolHost("b", "me", 2222, key, None, "j:1,k"),
        PoolHost("fd00::1", "u", None, key, None, "j:1,k"),
        PoolHost("fd00::2", "u", 23, key, None, "j:1,k"),
        PoolHost("c", "you", None, str(tmp_path / "state" / "k"), "0123", "j:1,k"),
    )
    assert "'0123'" not in repr(pool)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("lab: {user: a}", "1:1: lab: 'hosts' is missing"),
        ("lab: {hosts: []}", "empty"),
        ("lab: {hosts: [a, b, A]}", "1:21: lab.hosts.2.: A is in this pool twice"),
        ("lab: {hosts: ['me:hunter2@a']}", "not a host"),
        ("lab: {hosts: [-v]}", "not a host"),
        ("lab: {hosts: ['a:99999']}", "too large"),
        ("lab: {hosts: [a], password:hunter2}", "Did you mean 'password'"),
        ("lab: {hosts: [a], password: [hunter2]}", "found a list"),
        ("lab: {hosts: [a], pasword: hunter2}", "Did you mean 'password'"),
        ("a/b: {hosts: [a]}", "pool's name"),
        ("a: {hosts: [a]}\n---\nb: {hosts: [b]}", "second YAML document"),
    ],
)
def test_bad_pools(write, tmp_path, text, error):
    with pytest.raises(InvalidInputError, match=error) as refusal:
        load_node_pools(tmp_path / write("pools.yaml", text))
    assert "hunter2" not in str(refusal.value)
