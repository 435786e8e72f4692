import json
import os
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from anysky.cli.commands.validate import validate
from anysky.cli.task_options import job_from_command_line, task_from_command_line, task_options
from anysky.errors import InvalidInputError, NotSupportedError
from anysky.spec.task import GitSource


def parse(*words, build=task_from_command_line):
    @click.command()
    @click.argument("entry", nargs=-1)
    @task_options
    def command(entry, **flags):
        return build(entry, flags)

    return command.main(list(words), standalone_mode=False)


def test_flags_override_every_alternative(write):
    resources = "{infra: aws/us-east-1, accelerators: [T4, L4], use_spot: true, cpus: 2, memory: 4}"
    file = write("t.yaml", f"name: a\nresources: {resources}")
    flags = "--gpus H100:8 --infra gcp --no-use-spot --cpus none --ports 81 --ports 80 --disk-tier HIGH"
    task = parse(file, *flags.split(), "-n", "b", "--num-nodes", "3", "--max-duration", "2m")
    (resources,) = task.resources
    assert (task.name, task.num_nodes, task.max_duration, task.resources_ordered) == ("b", 3, 120, False)
    assert (resources.cloud, resources.region, str(resources.accelerators)) == ("gcp", None, "H100:8")
    assert (resources.use_spot, resources.cpus, str(resources.memory)) == (False, None, "4")
    assert (resources.ports, resources.disk_tier) == (("80-81",), "high")
    assert [(r.use_spot, r.region) for r in parse(file).resources] == [(True, "us-east-1")] * 2


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("--gpus H100:x", "--gpus: "),
        ("--disk-size big", "--disk-size: "),
        ("--infra=", "--infra is empty"),
        ("--ports 0", "--ports: "),
        ("--max-duration soon", "--max-duration: "),
        ("--infra aws --region x", "cannot be used with"),
        ("--workdir . --git-url u", "cannot be used with"),
        ("--git-ref main", "needs a repository"),
        ("--env NOT_SET_ANYWHERE", "not set in this shell"),
        ("--env 1=2", "variable's name"),
        ("--env A=\udcff", "UTF-8"),
        ("--env-file missing.env", "missing.env: There is no such file"),
    ],
)
def test_bad_flags(words, error):
    with pytest.raises(InvalidInputError, match=error):
        parse(*words.split(), "true")


def test_git_flags(write):
    file = write("t.yaml", "workdir: {url: one, ref: main}")
    assert parse(file, "--git-ref", "v2").workdir == GitSource("one", "v2")
    assert parse("--git-url", "two").workdir == GitSource("two")
    assert parse(file, "--workdir", "src").workdir == "src"


@pytest.mark.parametrize(
    "words",
    [
        ("echo", "hi"),
        ("nvidia-smi",),
        ("cat", "a.yaml"),
        ("cat a.yaml",),
        ("trainer --config a.yaml",),
        ("a.sh",),
        ("script",),
    ],
)
def test_words_are_a_command(write, words):
    write("a.yaml", "run: other")
    write("a.sh", "run: other")
    write("script", "#!/bin/sh\nrun: other")
    assert parse("--", *words).run == " ".join(words)


@pytest.mark.parametrize(
    "words",
    [
        ("missing.yaml",),
        ("Missing.YML",),
        ("no-such folder/my task.yaml",),
        ("broken.Yaml",),
        ("broken.txt",),
        ("text.yaml",),
        ("folder.yaml",),
        ("good.yaml", "extra"),
    ],
)
def test_a_broken_or_missing_file_is_never_a_command(write, words):
    for name, text in [("broken.Yaml", "run: [a"), ("broken.txt", "run: [a"), ("text.yaml", "echo hi")]:
        write(name, text)
    write("folder.yaml/a", "")
    write("good.yaml", "run: a")
    with pytest.raises(InvalidInputError, match=words[0]):
        parse(*words)


def test_a_task_file_may_have_any_name_or_be_a_pipe(write):
    assert parse(write("task.json", '{"run": "a"}')).run == "a"
    assert parse(write("my task.yaml", "run: b")).run == "b"
    reader, writer = os.pipe()
    os.write(writer, b"run: c")
    os.close(writer)
    assert parse(f"/dev/fd/{reader}").run == "c"
    os.close(reader)


def test_only_plan_takes_pipelines_and_variables_still_to_be_given(write, capsys):
    pipeline = write("p.yaml", "name: p\n---\nrun: a\n---\nrun: b\nenvs: {A: }")
    for entry in (pipeline, "recipes:x"):
        with pytest.raises(NotSupportedError):
            parse(entry)
    with pytest.raises(InvalidInputError, match=r"t\.yaml:2:3: secrets: A has no value yet.*--secret A"):
        parse(write("t.yaml", "secrets:\n  A:"))
    tasks, _ = parse(
        pipeline, "--gpus", "T4", build=lambda *given: job_from_command_line(*given, for_plan=True)
    )
    assert [(task.run, str(task.resources[0].accelerators)) for task in tasks] == [
        ("a", "T4:1"),
        ("b", "T4:1"),
    ]
    output = capsys.readouterr()
    assert (output.out, "A has no value yet" in output.err) == ("", True)


def test_where_variables_come_from(write, monkeypatch):
    monkeypatch.setenv("COPIED", "shell")
    file = write("t.yaml", "envs: {A: file, B: file, C: file, MOVED: }\nsecrets: {KEPT: }\nworkdir: $C")
    flags = "--env C=x=y --env COPIED --env KEPT=1 --secret MOVED=2"
    task = parse(file, "--env-file", write("e", "B=dotenv\nC=dotenv"), *flags.split())
    assert task.envs == {"A": "file", "B": "dotenv", "C": "x=y", "COPIED": "shell"}
    assert (task.secrets, task.workdir) == ({"KEPT": "1", "MOVED": "2"}, "x=y")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_files_as_people_save_them(write, encoding, line_end):
    def save(name, text):
        return write(name, text.replace("\n", line_end).encode(encoding))

    dotenv = "A=é # note\n\n# note\nexport B = \"one\ntwo\"\nC='${A}'\nD=${A}${UNSET_HERE:-x}\nE=\n"
    task = parse(save("t.yaml", "run: |\n  echo é\n  true\n"), "--secret-file", save("e", dotenv))
    assert task.run == "echo é\ntrue\n"
    assert task.secrets == {"A": "é", "B": "one\ntwo", "C": "${A}", "D": "éx", "E": ""}


def test_another_encoding_is_named_with_its_place(write):
    with pytest.raises(InvalidInputError, match=r"t\.yaml:2:11: This is not UTF-8"):
        parse(write("t.yaml", "name: a\nrun: echo é".encode("cp1252")))


def test_bad_dotenv_lines_are_named_but_not_shown(write):
    with pytest.raises(InvalidInputError) as refusal:
        parse("--secret-file", write("e", "A=1\n\n\nB: hunter2\nhunter2\nC='hunter2\n"))
    assert [line.split(" ")[0] for line in str(refusal.value).splitlines()] == ["e:4:1:", "e:5:1:", "e:6:1:"]
    assert "hunter2" not in str(refusal.value)


def test_a_dotenv_file_cannot_grow_without_bound(write):
    with pytest.raises(InvalidInputError, match="limit of 1 MiB"):
        parse("--env-file", write("e", "A=xx\n" + "A=${A}${A}\n" * 60))


def test_a_command_loads_no_parser_and_no_unix_module():
    script = """
import sys
sys.modules.update(dict.fromkeys(["fcntl", "termios", "resource", "pwd", "grp"]))
from anysky.cli.task_options import task_from_command_line
from anysky.spec.config import client_overrides
task = task_from_command_line(["echo", "hi\\r"], {"gpus": "T4", "infra": "aws", "env": ("A=b",)})
assert task.run == "echo hi\\n" and client_overrides(task.config, []) == {}
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    heavy = {"yaml", "difflib", "dataclasses", "dotenv", "importlib.metadata", "anysky.spec.shapes"}
    assert heavy & set(loaded.split()) == set()


def test_validate_prints_the_contract(write):
    good = "name: a\nenvs: {A: 3.10, B: }\nsecrets: {S: hunter2}\nworkdir: nowhere\n"
    good += "resources: {infra: aws/r, gpus: H100:8, cpus: 4+, memory: 16GB, ports: 80}"
    files = [write("good.yaml", good), write("bad.yaml", "run: a\nnum_node: 2"), "missing.yaml"]
    result = CliRunner().invoke(validate, [*files, "-o", "json"])
    good, bad, missing = json.loads(result.stdout)
    assert (result.exit_code, "hunter2" in result.output) == (1, False)
    assert (good["file"], good["valid"], good["errors"]) == ("good.yaml", True, [])
    assert [(warning["line"], warning["column"]) for warning in good["warnings"]] == [(2, 17)]
    resources = {"accelerators": {"H100": 8}, "cloud": "aws", "region": "r", "zone": None, "cpus": "4+"}
    resources |= {"memory": "16", "use_spot": False, "disk_size": 256, "ports": ["80"]}
    envs = {"A": "3.10", "B": None}
    assert good["tasks"] == [{"name": "a", "num_nodes": 1, "envs": envs, "resources": [resources]}]
    error = {"line": 2, "column": 1, "message": "Unknown key 'num_node'. Did you mean 'num_nodes'?"}
    assert bad == {"file": "bad.yaml", "valid": False, "errors": [error], "warnings": [], "tasks": []}
    assert (missing["valid"], missing["errors"][0]["line"]) == (False, None)


def test_validate_prints_for_people(write):
    result = CliRunner().invoke(validate, [write("t.yaml", "envs: {A: }")])
    assert result.exit_code == 0
    assert result.stdout.startswith("t.yaml:1:8: warning: envs: A has no value yet.")
    assert result.stdout.endswith("t.yaml: valid\n")
