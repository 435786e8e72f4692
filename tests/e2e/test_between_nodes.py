"""`ssh` and `scp` from one node to another, on `local`, where all nodes share an address and a host name."""

import os
import pty
import socket
import ssl

import pytest

from tests.e2e.user import is_alive, read_until

REAL_SSH = '#!/bin/sh\nprintf "real:"; printf " [%s]" "$@"; echo\n'


@pytest.fixture(scope="module")
def sky(regular):
    regular.add_fake_gpus("NVIDIA H100 80GB HBM3", 6, 81559)
    regular.write("bin/ssh", REAL_SSH).chmod(0o755)
    bashrc = "case $- in *i*) ;; *) return ;; esac; echo chatty; read -t 0.01; export LATE=late"
    setup = f"echo node-$SKYPILOT_SETUP_NODE_RANK >~/who; echo '{bashrc}' >~/.bashrc"
    regular.launch("trio", regular.task(num_nodes=3, setup=setup, resources={"accelerators": "H100:2"}))
    return regular


def on_rank(sky, rank, script, *flags):
    """What the script prints, in a job on two of the three nodes."""
    run = f"[ $SKYPILOT_NODE_RANK = {rank} ] || exit 0\nset -e\n{script}"
    output = sky("exec", "trio", sky.task(num_nodes=2, run=run), *flags).stdout
    return [line.partition(") ")[2] for line in output.splitlines() if not line.endswith("chatty")]


@pytest.mark.long
def test_a_command_gets_the_far_nodes_home_variables_and_cards(sky):
    show = "echo $(cat who) ${SKYPILOT_NODE_RANK-none} $SKYPILOT_NUM_GPUS_PER_NODE"
    show += " [$CUDA_VISIBLE_DEVICES] $KEY $LATE"
    script = f"""
        echo $CUDA_VISIBLE_DEVICES
        for host in trio $SKYPILOT_NODE_IPS worker2; do ssh $host '{show}'; done
        ssh head 'echo $CUDA_VISIBLE_DEVICES >cards; ssh trio-worker1 "echo \\$ANYSKY_NODE_RANK \\$KEY"'
        echo typed | ssh -q -x -oBatchMode=yes -p 1 -l nobody-here head -o 'SetEnv A="b c"' 'cat; echo $A'
        echo 'echo err >&2; exit 7' | ssh head 2>errors || echo $? $(cat errors)
        ssh -tt head tty | cut -c-9
        ssh -n head yes | head -n 1
    """
    own, head, *rest = on_rank(sky, 1, script, "--gpus", "H100:1", "--secret", "KEY=hush")
    heads = sky("shell", "trio", "cat cards").stdout.strip()
    assert heads.isdecimal()
    assert heads != own
    assert head == f"node-0 0 1 [{heads}] hush late"
    assert rest == [
        *[f"node-1 1 1 [{own}] hush late"] * 2,
        "node-2 none 0 [] hush late",
        *("1 hush", "typed", "b c", "7 err", "/dev/pts/", "y"),
    ]


def test_all_else_goes_to_the_real_ssh_untouched(sky):
    with socket.create_server(("127.0.0.1", 0)) as own_sshd:
        port = own_sshd.getsockname()[1]
        calls = [
            ["-o", "SendEnv=GIT_PROTOCOL", "git@192.0.2.1", "git-upload-pack 'a b'"],
            ["-V"],
            ["-NL", "1:localhost:2", "worker1"],
            ["daemon@worker1"],
            ["-p", str(port), "worker1"],
        ]
        script = "\n".join("ssh " + " ".join(f'"{word}"' for word in call) for call in calls)
        assert on_rank(sky, 0, script) == ["real: [" + "] [".join(call) + "]" for call in calls]


def test_scp_copies_in_every_direction(sky):
    script = """
        mkdir -p tree/sub; head -c 3000000 /dev/urandom >'tree/sub/a b'; ln -s 'sub/a b' tree/link
        echo x >tree/run; chmod 750 tree/run; touch -d @1000000000 tree/run
        scp -rp tree worker1:
        scp -rp worker1:tree worker2:~/renamed
        mkdir back; scp -rp 'worker2:renamed/*' head:who back
        diff -r -x who tree back; stat -c '%a %Y %F' back/run; stat -c %F back/link; cat back/who
        scp worker1:'tree/sub/a b' one; cmp one tree/link
        scp one localhost:sky_workdir/; cmp one tree/link
        scp absent tree one worker1: || ssh worker1 ls one
        scp worker1:absent . || scp one worker1:no/place || echo failed
    """
    assert on_rank(sky, 0, script) == [
        *("750 1000000000 regular file", "regular file", "node-0"),
        *("scp: absent: No such file or directory", "scp: tree: not a regular file", "one"),
        *("scp: absent: No such file or directory", "scp: no/place: No such file or directory", "failed"),
    ]


def test_cancelling_ends_what_a_job_started_elsewhere_and_finishing_does_not(sky):
    def daemon(name):
        return f"env -i setsid sleep 600 >/dev/null 2>&1 </dev/null & echo $! >{sky.folder}/{name}"

    on_rank(sky, 0, f"ssh worker1 '{daemon('kept')}'")
    sky.write("nested", f"ssh worker2 '{daemon('second-hop')}'")
    run = f"""
        ssh worker1 '{daemon("detached")}'; ssh worker1 sh {sky.folder}/nested
        ssh worker1 'echo $$ >{sky.folder}/attached; echo started; until [ -e go ]; do sleep 0.05; done
                     echo survived; exec sleep 600'
    """
    sky("exec", "trio", "-d", sky.task(run=run))
    job = sky.json("queue", "trio")["trio"][0]["job_id"]
    sky.await_log("trio", job, "started")
    supervisors = sky.node_processes("supervise")
    for agent in [each for each in supervisors if each.parent() in supervisors]:
        agent.kill()
    for node in sky.node_folders():
        (node / "home/go").touch()
    sky.await_log("trio", job, "survived")

    pids = {name: (sky.folder / name).read_text() for name in ("kept", "detached", "second-hop", "attached")}
    assert all(map(is_alive, pids.values()))
    sky("cancel", "-y", "trio", job)
    sky.await_job("trio", job, "CANCELLED")
    assert [name for name, pid in pids.items() if is_alive(pid)] == ["kept"]


def test_a_shell_on_one_node_opens_a_shell_on_another(sky):
    terminal, theirs = pty.openpty()
    shell = sky.spawn("shell", "-t", "trio", "ssh worker2", stdin=theirs, stdout=theirs, stderr=theirs)
    read_until(terminal, b"$ " if os.geteuid() else b"# ")
    os.write(terminal, b"cat who; exit 5\n")
    read_until(terminal, b"node-2")
    assert shell.wait(30) == 5
    os.close(terminal)
    os.close(theirs)


def test_a_caller_without_the_clusters_key_is_turned_away(sky):
    port = int(sky("shell", "trio", "grep -Eo '[0-9]+}]' $ANYSKY_NODE_FOLDER/roster.json").stdout[:-3])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

    def is_refused():
        with socket.create_connection(("127.0.0.1", port), timeout=30) as plain:
            try:
                return context.wrap_socket(plain).recv(1) == b""  # a guest would send a heartbeat
            except (ssl.SSLError, ConnectionError):
                return True

    assert sky("shell", "trio", "ssh worker2 cat who").stdout == "node-2\n"
    assert is_refused()
