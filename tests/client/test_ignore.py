import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from anysky.client.files.ignore_patterns import IgnorePatterns
from anysky.client.files.snapshot import take_snapshot
from tests.client.git_repositories import commit, git, plain_git, sent, write  # noqa: F401


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "project", [])


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def listed_by_git(folder):
    return set(git(folder, "ls-files", "-zco", "--exclude-standard").split("\0")) - {""}


FOLDERS = ["", "d/", "e/", "d/d/", "d/e/", "e/d/", "d/e/d/"]
NAMES = ["a", "b", "ab", "a.b", "1", "é", "a ", " a", "#a", "!a", "*", "[a]", "]", "-", "\\", "ax"]
PIECES = [
    *(
        "a",
        "b",
        "d",
        "e",
        "d",
        "e",
        ".",
        "é",
        " ",
        "#",
        "!",
        "*",
        "*",
        "?",
        "[",
        "]",
        "\\",
        "\\ ",
        "\\*",
        "\\!",
    ),
    *("[ab]", "[!a]", "[^a]", "[a-d]", "[d-a]", "[]a]", "[a-]", "[\\]]", "[/]", "[[:digit:]]", "[[:no:]]"),
]
# Git's releases disagree on a `**` that is only part of a name.
segments = st.one_of(
    st.sampled_from(["**", "*", "d", "e", "a"]),
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=3)
    .map("".join)
    .filter(lambda text: "**" not in text),
)
patterns = st.tuples(
    st.sampled_from(["", "", "!", "/", "!/"]),
    st.lists(segments, min_size=1, max_size=3).map("/".join),
    st.sampled_from(["", "", "/", "  ", "\r"]),
).map("".join)
ignore_files = st.dictionaries(
    st.sampled_from([".gitignore", "d/.gitignore", "d/e/.gitignore", ".git/info/exclude"]),
    st.lists(patterns, min_size=1, max_size=5).map("\n".join),
    min_size=1,
)
PATHS = [folder + name for folder in FOLDERS for name in NAMES]


@pytest.fixture(scope="module")
def tree():
    with tempfile.TemporaryDirectory() as folder:
        yield write(Path(folder), PATHS)


@pytest.mark.long
@settings(max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(rules=ignore_files, tracked=st.lists(st.sampled_from(PATHS), max_size=3))
def test_the_files_are_those_that_git_lists(tree, cache, rules, tracked):
    shutil.rmtree(tree / ".git", ignore_errors=True)
    for path in tree.rglob(".gitignore"):
        path.unlink()
    git(tree, "init", "-q", "--template=")
    write(tree, rules)
    git(tree, "update-index", "--add", "--", *tracked)
    assert sent(tree, cache) == listed_by_git(tree)


@pytest.mark.parametrize("name", [".skyignore", ".anyskyignore", ".gitignore"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_exception_brings_a_file_back_however_the_file_was_saved(folder, cache, name, encoding):
    write(folder, {name: "*.csv\r\n!keep.csv\r\n".encode(encoding), "keep.csv": "", "drop.csv": ""})
    assert sent(folder, cache) == {name, "keep.csv"}


def test_a_pattern_for_a_top_folder_spares_a_nested_one(folder, cache):
    write(folder, {".gitignore": "out/*", "out/a": "", "pkg/out/b.py": ""})
    assert sent(folder, cache) == {".gitignore", "pkg/out/b.py"}


def test_skyignore_replaces_all_of_gits_rules(folder, cache):
    commit(folder, {".gitignore": "data", "tracked": ""})
    write(folder, {".skyignore": "tracked", "data": "", "sub/.skyignore": "x", "sub/x": "", "x": ""})
    assert sent(folder, cache) == {".gitignore", ".skyignore", "data", "sub/.skyignore", "x"}


def test_tracked_files_are_sent_though_ignored_unless_deleted(folder, cache):
    commit(folder, {".gitignore": "build/\n*.log", "build/deep/kept": "", "a.log": "", "deleted": ""})
    write(folder, ["build/deep/other", "build/more/other", "b.log"])
    (folder / "deleted").unlink()
    assert sent(folder, cache) == {".gitignore", "build/deep/kept", "a.log"}


def test_submodules_and_nested_repositories_follow_their_own_rules(tmp_path, folder, cache):
    commit(tmp_path / "library", {".gitignore": "*.o", "tracked.o": "", "notes.txt": ""})
    commit(folder, {".gitignore": "*.txt\nvendor\n"})
    git(folder, "submodule", "add", "-f", str(tmp_path / "library"), "vendor/library")
    write(folder, {"vendor/library/new.o": "", "vendor/library/secret": "", "vendor/stray": ""})
    write(folder, {".git/modules/vendor/library/info/exclude": "secret"})
    commit(folder / "nested", {"a.txt": ""})
    library = {f"vendor/library/{name}" for name in (".gitignore", "tracked.o", "notes.txt")}
    assert sent(folder, cache) == {".gitignore", ".gitmodules", "nested/a.txt", *library}


def test_a_linked_work_tree_uses_its_repositorys_excludes(tmp_path, folder, cache):
    commit(folder, {"a": ""})
    write(folder, {".git/info/exclude": "secret"})
    git(folder, "worktree", "add", "-q", str(tmp_path / "linked"))
    assert sent(write(tmp_path / "linked", ["secret", "b"]), cache) == {"a", "b"}


def test_personal_excludes_and_letter_case_follow_gits_settings(tmp_path, folder, cache):
    commit(folder, {".gitignore": "*.LOG\nBuild\n", "Kept.log": ""})
    write(folder, ["a.log", "build/x", "a.swp", "a.bak"])
    write(tmp_path / "home", {".config/git/ignore": "*.swp", "mine": "*.bak"})
    assert (
        sent(folder, cache)
        == listed_by_git(folder)
        == {".gitignore", "Kept.log", "a.log", "build/x", "a.bak"}
    )
    git(folder, "config", "core.excludesFile", "~/mine")
    git(folder, "config", "core.ignoreCase", "true")
    assert sent(folder, cache) == listed_by_git(folder) == {".gitignore", "Kept.log", "a.swp"}


def test_a_subfolder_keeps_the_rules_from_above(folder, cache):
    commit(folder, {".gitignore": "*.log\n/sub/top\n", "sub/tracked.log": ""})
    write(folder, ["sub/a.log", "sub/top", "sub/deep/top"])
    assert sent(folder / "sub", cache) == listed_by_git(folder / "sub") == {"tracked.log", "deep/top"}


def test_a_folder_named_by_the_user_is_sent_though_its_repository_ignores_it(folder, cache):
    commit(folder, {".gitignore": "data/\n*.csv\n"})
    assert sent(write(folder / "data" / "train", ["a.csv"]), cache) == {"a.csv"}


def test_rules_that_leave_nothing_are_pointed_out(folder, cache):
    commit(folder, {".gitignore": "data/*", "data/.gitkeep": ""})
    (note,) = take_snapshot(write(folder / "data", ["a.csv"]), cache).notes
    assert "leave out every file" in note


def test_without_git_the_ignore_files_apply_and_a_note_says_what_may_be_missing(folder, cache, monkeypatch):
    commit(folder, {".gitignore": "*.log", "a": ""})
    write(folder, {".git/info/exclude": "secret", "secret": "", "a.log": ""})
    monkeypatch.setenv("PATH", str(cache))
    assert sent(folder, cache) == {".gitignore", "a"}
    (note,) = take_snapshot(folder, cache).notes
    assert "git is not installed" in note


def test_a_git_hooks_variables_do_not_redirect_us(tmp_path, folder, cache, monkeypatch):
    commit(folder, {".gitignore": "*.log", "a.log": ""})
    commit(tmp_path / "other", {"b": ""})
    monkeypatch.setenv("GIT_DIR", os.fspath(tmp_path / "other" / ".git"))
    assert sent(folder, cache) == {".gitignore", "a.log"}


def test_many_wildcards_do_not_hang():
    rules = IgnorePatterns(b"*a" * 40 + b"*b\n" + b"**/a/" * 40 + b"b")
    assert rules.verdict(b"a/" * 100 + b"a" * 200, False) is None
    assert rules.verdict(b"a/" * 100 + b"b", False) is True
