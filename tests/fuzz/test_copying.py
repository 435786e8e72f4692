"""What nodes are sent when files are copied: tar streams, SFTP, scp, and `ssh`'s arguments."""

import contextlib
import getopt
import io
import os
import struct
import tarfile

from hypothesis import example
from hypothesis import strategies as st

from anysky.agent.ssh import archive, scp_protocol, sftp, ssh_command
from tests.fuzz.effort import fuzzed, mangled

NAMES = st.text(st.sampled_from("aé .-*\\\t"), min_size=1, max_size=4).filter(lambda name: name.strip("."))
TREES = st.recursive(st.binary(max_size=9), lambda inner: st.dictionaries(NAMES, inner), max_leaves=4)


def plant(path, tree):
    if isinstance(tree, bytes):
        return path.write_bytes(tree)
    path.mkdir()
    return [plant(path / name, child) for name, child in tree.items()]


def tree_at(path):
    return {each.name: tree_at(each) for each in path.iterdir()} if path.is_dir() else path.read_bytes()


@fuzzed(TREES, cost=2)
def test_a_tree_arrives_whole_through_tar_and_through_scp(new_folder, tree):
    folder, stream = new_folder(), io.BytesIO()
    plant(folder / "source", tree)
    archive.pack(str(folder / "source"), stream)
    archive.unpack(io.BytesIO(stream.getvalue()), str(folder / "tar"))
    assert tree_at(folder / "tar") == tree

    agreeing, stream = io.BytesIO(bytes(1000)), io.BytesIO()
    scp_protocol.End(agreeing, stream, {"-r", "-p"}, is_remote=True).send([str(folder / "source")])
    scp_protocol.End(io.BytesIO(stream.getvalue()), io.BytesIO(), {"-r"}, True).receive(str(folder / "scp"))
    assert tree_at(folder / "scp") == tree


def room_for_mischief(folder):
    """Deep enough that whatever climbs out still lands in the test's own folder."""
    (inside := folder / "1/2/3/4/5/6/7/8/inside").mkdir(parents=True)
    return inside


def nothing_is_beside(inside):
    return all(len(os.listdir(parent)) == 1 for parent in inside.parents[:9])


PATHS = st.lists(st.sampled_from(["top", "a", "..", ".", "é\0", "x" * 300]), min_size=1, max_size=3).map(
    "/".join
)
KINDS = st.sampled_from(
    [tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE]
)
MEMBERS = st.tuples(PATHS.map("top/{}".format), KINDS, PATHS, st.sampled_from([0, -1, 10**30]))


@fuzzed(st.lists(MEMBERS, max_size=3), cost=2)
@example([("top/é\0", tarfile.REGTYPE, "", 0)])
@example([("top/a", tarfile.REGTYPE, "", 10**30)])
def test_no_archive_writes_outside_its_folder(new_folder, members):
    inside, stream = room_for_mischief(new_folder()), io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as writing:
        for name, kind, target, time in [("top", tarfile.DIRTYPE, "", 0), *members]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mtime = kind, target, time
            writing.addfile(member)
    with contextlib.suppress(OSError, tarfile.TarError):
        archive.unpack(io.BytesIO(stream.getvalue()), str(inside))
    assert os.listdir(inside) == ["top"] and nothing_is_beside(inside)


@fuzzed(
    mangled(b"T1 0 1 0\nD0755 0 d\nT2 0 2 0\nC0644 2 f\nhi\0E\n", pieces=[b"D0755 0 ..\n", b"../", b"\1"])
)
@example(b"T" + b"9" * 30 + b" 0 1 0\nC0644 0 f\n\0")
@example(b"C0644 " + b"9" * 5000 + b" f\n")
def test_nothing_that_scp_is_sent_writes_outside_its_folder(new_folder, sent):
    inside = room_for_mischief(new_folder())
    with contextlib.suppress(scp_protocol.Broken):
        scp_protocol.End(io.BytesIO(sent), io.BytesIO(), {"-r"}, is_remote=True).receive(str(inside))
    assert nothing_is_beside(inside)
    for folder, folders, _ in os.walk(inside):  # so that they can be removed
        for name in folders:
            os.chmod(os.path.join(folder, name), 0o700)


def text(value):
    return struct.pack("!I", len(value)) + value


# With no slash and no dots, a path stays in the current folder. Numbers stay small or impossible.
SFTP_FIELDS = st.sampled_from(
    [
        *map(text, (b"a", b"b", b"0", b"1", b"", b"\xff", b"a\0", b"x" * 300, b"fsync@openssh.com")),
        *(struct.pack("!I", number) for number in (0, 8, 11, 0xFFFFFFF0)),
        b"\0\0\0",
    ]
)


@fuzzed(st.lists(st.tuples(st.integers(2, 21) | st.just(200), st.lists(SFTP_FIELDS, max_size=4)), max_size=6))
def test_sftp_answers_every_request_under_its_number(new_folder, requests):
    server = sftp.Server()
    with contextlib.chdir(new_folder()):
        opening = (3, [text(b"a"), struct.pack("!II", 11, 0)])
        for number, (kind, fields) in enumerate([opening, *requests]):
            answer = server.answer(struct.pack("!BI", kind, number) + b"".join(fields))
            assert answer[0] in (101, 102, 103, 104, 105, 201) and answer[1:5] == struct.pack("!I", number)
        for handle in range(7):
            server.answer(b"\4\0\0\0\0" + text(b"%d" % handle))


@fuzzed(st.lists(st.tuples(st.integers(0, 30), st.binary(min_size=1, max_size=9)), max_size=4))
def test_sftp_reads_back_what_was_written(new_folder, writes):
    server, model = sftp.Server(), io.BytesIO()
    handle = server.answer(b"\3\0\0\0\0" + text(bytes(new_folder() / "f")) + struct.pack("!II", 11, 0))[5:]
    for offset, data in [(0, b"x"), *writes]:
        server.answer(b"\6\0\0\0\0" + handle + struct.pack("!Q", offset) + text(data))
        model.seek(offset)
        model.write(data)
    assert server.answer(b"\5\0\0\0\0" + handle + struct.pack("!QI", 0, 99))[5:] == text(model.getvalue())
    server.answer(b"\4\0\0\0\0" + handle)


@fuzzed(st.permutations([("-p", "2"), ("-oUser=me",), ("-o", "SetEnv A=1"), ("-tt",), ("node",)]))
def test_sshs_options_may_stand_before_or_after_the_host(groups):
    call = ssh_command.Call((*(word for group in groups for word in group), "ls", "-l"))
    assert (call.host, call.setting("user"), call.setting("port")) == ("node", "me", "2")
    assert (call.words, call.variables, call.wants_terminal) == (["ls", "-l"], {"A": "1"}, True)


@fuzzed(
    st.lists(mangled("-o", "SendEnv=A[B]*", 'SetEnv A="b"', "ssh://me@[::1]:22/", "--", "-p2"), max_size=4)
)
@example(["ssh://a\nb"])
def test_any_ssh_command_line_is_understood_or_left_to_openssh(words):
    with contextlib.suppress(getopt.GetoptError):
        call = ssh_command.Call(tuple(words))
        assert all(isinstance(each, str) for each in (call.host, *call.words, *call.variables.values()))
