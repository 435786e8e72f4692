"""Jobs on `local`: the shell that they get, their verdicts, their logs and the queue."""

import json
import re
import resource

import pytest

from tests.e2e.user import is_alive, until


@pytest.fixture(scope="module")
def sky(regular):
    regular.add_fake_gpus("NVIDIA H100 80GB HBM3", 4, 81559)
    regular.launch("one")
    return regular


def submit(sky, cluster, *arguments):
    said = sky("exec", cluster, "-d", *arguments).stderr
    return int(re.search(r"ID: (\d+)", said)[1])


def test_standard_output_is_the_jobs_own_bytes(sky):
    done = sky("exec", "one", r"printf 'a\0\377\r\nno newline'; printf ' err' >/dev/stderr", text=False)
    assert done.stdout == b"a\0\xff\r\nno newline err"


def test_exit_codes_tell_a_failed_job_from_a_failed_launch(sky):
    failed = sky("exec", "one", "exit 7", expect=100)
    assert "exited with code 7" in failed.stderr
    job = sky.json("queue", "one")["one"][0]
    assert (job["status"], job["exit_code"]) == ("FAILED", 7)
    sky("logs", "one", job["job_id"], "--status", expect=100)
    sky("logs", "one", 9999, expect=102)
    sky("logs", "one", 9999, "--status", expect=102)
    sky.launch("too-big", "--gpus", "H100:64", "true", expect=1)
    sky("launch", "--no-such-flag", expect=2)


def test_a_failed_setup_keeps_run_from_starting(sky):
    done = sky.launch("one", sky.task(setup="echo before; exit 3", run="echo ran"), expect=100)
    assert done.stdout == "before\n"
    assert sky.json("queue", "one")["one"][0]["status"] == "FAILED_SETUP"


def test_only_the_last_command_decides_unless_strict(sky):
    script = "echo a\nfalse\necho done"
    lenient = sky("exec", "one", script)
    assert lenient.stdout == "a\ndone\n"
    assert "line 2 failed" in lenient.stderr
    assert sky("exec", "one", "--config", "shell.strict=true", script, expect=100).stdout == "a\n"


def test_the_shell_is_interactive_quiet_and_fresh(sky):
    rc = "case $- in *i*) ;; *) return;; esac\nexport FROM_RC=yes WINNER=rc; greet() { echo hello; }"
    task = sky.task(
        envs={"WINNER": "task", "RC": rc, "ODD": "a 'b' \"c\" $(touch /nope) `x` !! \\"},
        setup='echo "$RC" >~/.bashrc; export LEAKED=1; cd /',
        run='greet; echo "$FROM_RC $WINNER ${LEAKED:-no} $PYTHONUNBUFFERED ${OUTSIDE:-no} ${PWD##*/} hi!"\n'
        'echo "$ODD"; cat; ulimit -n; sleep 0 & wait; exit 0',
    )
    lines = sky.launch("shell", task, env={"OUTSIDE": "leak"}).stdout.splitlines()
    assert lines[:3] == ["hello", "yes task no 1 no sky_workdir hi!", "a 'b' \"c\" $(touch /nope) `x` !! \\"]
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    assert lines[3:] == [str(hard_limit)] or hard_limit == resource.RLIM_INFINITY
    assert len(lines) == 4


def test_a_job_gets_its_submitters_path_and_condas_hook(sky):
    sky.write("conda/bin/conda", "#!/bin/sh\n").chmod(0o755)
    sky.write("conda/etc/profile.d/conda.sh", 'conda() { echo "hooked $1"; }')
    path = f"{sky.folder}/conda/bin:{sky.environment['PATH']}"
    assert sky("exec", "one", "conda activate", env={"PATH": path}).stdout == "hooked activate\n"


def test_crlf_never_reaches_the_script(sky):
    (sky.folder / "windows.yaml").write_bytes(b"\xef\xbb\xbfrun: |\r\n  echo a\r\n  cat $0 | od -c\r\n")
    printed = sky("exec", "one", "windows.yaml").stdout
    assert printed.startswith("a\n")
    assert "\\r" not in printed


def test_each_rank_gets_its_variables_and_its_own_home(sky):
    show = "python3 -c 'import json, os; print(json.dumps(dict(os.environ)))'"
    lines = sky.launch("pair", sky.task(num_nodes=2, setup=show, run=show)).stdout.splitlines()
    seen = {line.partition(") ")[0][1:]: json.loads(line.partition(") ")[2]) for line in lines}
    assert set(seen) == {"setup, rank=0", "setup, rank=1", "head, rank=0", "worker1, rank=1"}
    head, worker = seen["head, rank=0"], seen["worker1, rank=1"]
    assert (head["SKYPILOT_NODE_RANK"], worker["SKYPILOT_NODE_RANK"]) == ("0", "1")
    assert (worker["SKYPILOT_NUM_NODES"], worker["SKYPILOT_NODE_IPS"]) == ("2", "127.0.0.1\n127.0.0.1")
    assert (worker["SKYPILOT_INTERNAL_JOB_ID"], worker["SKYPILOT_USER"]) == ("1", "tester")
    assert re.fullmatch(r"sky-\d{4}(-\d\d){5}-\d{6}_pair_1", worker["SKYPILOT_TASK_ID"])
    assert json.loads(head["SKYPILOT_CLUSTER_INFO"])["cluster_name"] == "pair"
    assert seen["setup, rank=1"]["SKYPILOT_SETUP_NODE_RANK"] == "1"
    assert all(
        worker[name.replace("SKYPILOT", "ANYSKY")] == worker[name] for name in worker if "SKYPILOT" in name
    )
    assert len({head["HOME"], worker["HOME"], str(sky.home)}) == 3


def test_ranks_never_cut_into_each_others_lines(sky):
    run = "for i in $(seq 3000); do printf 'begin-%s-' $i; printf '%0200d\\n' $SKYPILOT_NODE_RANK; done"
    lines = sky.launch("chatty", "--num-nodes", 2, run).stdout.splitlines()
    for rank, name in enumerate(["head", "worker1"]):
        expected = [f"({name}, rank={rank}) begin-{i}-{rank:0200d}" for i in range(1, 3001)]
        assert [line for line in lines if line.startswith(f"({name}")] == expected
    assert len(lines) == 6000


def test_one_failing_rank_stops_the_rest_and_is_named(sky):
    run = f"""
        if [ $SKYPILOT_NODE_RANK = 1 ]; then
          until [ -s {sky.folder}/gang0 ] && [ -s {sky.folder}/gang2 ]; do sleep 0.05; done; exit 5
        fi
        sleep 600 & echo $! >{sky.folder}/gang$SKYPILOT_NODE_RANK; wait"""
    done = sky.launch("gang", "--num-nodes", 3, run, expect=100)
    assert "rank 1 (worker1) exited with code 5" in done.stderr
    assert sky.job("gang", 1)["exit_code"] == 5
    assert not any(is_alive((sky.folder / f"gang{rank}").read_text()) for rank in (0, 2))


def test_cancel_ends_every_descendant_but_not_setups_daemons(sky):
    task = sky.task(
        setup="nohup sh -c 'while echo tick; do sleep 0.05; done' & echo $! >~/daemon",
        run="""
            (env -i setsid sh -c 'trap "" TERM; echo $$ >>'$HOME'/pids; exec sleep 600' &)
            sleep 600 & echo $! >>~/pids
            until [ $(wc -l <~/pids) = 2 ]; do sleep 0.05; done; echo ready; wait; echo went on""",
    )
    sky.launch("tidy", "-d", task)
    sky.await_log("tidy", 1, "ready")
    sky("logs", "tidy", "--status", expect=101)
    sky("cancel", "-y", "tidy", 1)
    assert "went on" not in sky("logs", "tidy", expect=103).stdout
    daemon, *others = sky("shell", "tidy", "cat daemon pids").stdout.split()
    assert [is_alive(pid) for pid in (daemon, *others)] == [True, False, False]
    sky("down", "-y", "tidy")
    assert not is_alive(daemon)


def test_jobs_share_cards_by_fractions_and_wait_their_turn(sky):
    sky.launch("cards", "--gpus", "H100:2")
    hold = "echo cards=$CUDA_VISIBLE_DEVICES/$SKYPILOT_NUM_GPUS_PER_NODE; sleep 600"
    counts = ["0.5", "1", "0.5", "1", "0.25"]
    jobs = [submit(sky, "cards", "--gpus", f"H100:{count}", hold) for count in counts]
    for job, expected in zip(jobs, ["0/1", "1/1", "0/1"], strict=False):
        sky.await_log("cards", job, f"cards={expected}\n")
    assert sky("exec", "cards", 'echo "[$CUDA_VISIBLE_DEVICES]"').stdout == "[]\n"
    assert [sky.job("cards", job)["status"] for job in jobs[3:]] == ["PENDING", "PENDING"]
    sky("cancel", "-y", "cards", jobs[0])
    assert "behind job" in sky.job("cards", jobs[4])["reason"]
    last = submit(sky, "cards", "--gpus", "H100:2", hold)
    until(lambda: (sky.job("cards", last)["reason"] or "").endswith(f"behind job {jobs[4]}"))
    sky("cancel", "-y", "cards", jobs[1])
    sky.await_log("cards", jobs[3], "cards=1/1\n")
    sky.await_log("cards", jobs[4], "cards=0/1\n")
    assert "has H100:2" in sky("exec", "cards", "--gpus", "H100:4", "true", expect=1).stderr

    other = sky.launch("other-cards", "--gpus", "H100:2", "echo $CUDA_VISIBLE_DEVICES")
    assert other.stdout == "2,3\n"
    assert "claimed" in sky.launch("no-cards", "--gpus", "H100", "true", expect=1).stderr
    sky("down", "-y", "cards", "other-cards")


def test_setup_reruns_at_each_launch_unless_fast_finds_nothing_changed(sky):
    def launch(setup, *flags):
        return sky.launch("again", sky.task(setup=f"echo {setup}", run="echo run"), *flags).stdout.split()

    assert launch("a") == launch("a") == ["a", "run"]
    assert launch("a", "--fast") == ["run"]
    assert launch("b", "--fast") == ["b", "run"]
    assert launch("b", "--fast", "--env", "X=1") == ["b", "run"]
    assert launch("c", "--no-setup") == ["run"]
    assert sky("exec", "again", sky.task(setup="echo d", run="echo run")).stdout == "run\n"


def test_exec_waits_for_a_setup_that_is_under_way(sky):
    gate = sky.folder / "gate"
    sky.launch("ordered", "-d", sky.task(setup=f"until [ -e {gate} ]; do sleep 0.05; done; echo 1 >~/made"))
    job = submit(sky, "ordered", "cat ~/made")
    until(lambda: "setup of job 1" in (sky.job("ordered", job)["reason"] or ""))
    gate.touch()
    assert sky("logs", "ordered", job).stdout == "1\n"


def test_logs_by_tail_and_on_disk_and_after_the_cluster_is_gone(sky):
    sky.launch("gone", "seq 100000")
    sky("down", "-y", "gone")
    assert sky("logs", "gone", "--tail", 2).stdout == "99999\n100000\n"
    assert len(sky("logs", "gone", "--tail", 70000).stdout.split()) == 70000
    folder = sky("logs", "gone", "--sync-down").stdout.split(": ")[1].strip()
    assert (sky.folder / folder / "run.log").read_text().split() == [str(n) for n in range(1, 100001)]
    assert "Cluster gone is down" in sky("logs", "gone", "--provision").stdout


def test_a_secret_reaches_the_job_and_nothing_else(sky):
    secret = "hunter2-" + "x" * 8
    run = 'echo ${#TOKEN}; cat /proc/[0-9]*/cmdline 2>/dev/null | grep -acFf <(echo "$TOKEN"); true'
    done = sky.launch("hush", "--secret", "TOKEN", run, env={"TOKEN": secret})
    assert done.stdout.split() == ["16", "0"]
    listings = [
        sky(*words).stdout for words in (["status", "-v"], ["queue"], ["api", "status", "-a", "-o", "json"])
    ]
    assert secret not in "".join([done.stderr, *listings])
    files = [path for path in sky.state.rglob("*") if path.is_file()]
    assert [path for path in files if path.exists() and secret.encode() in path.read_bytes()] == []


def test_start_up_files_cannot_move_or_swallow_the_script(sky):
    rc = "cd /; export FROM_RC=yes; echo chatter"
    assert (
        sky.launch("rc", sky.task(setup=f"echo '{rc}' >~/.bashrc", run="basename $PWD")).stdout
        == "chatter\nsky_workdir\n"
    )
    assert sky("shell", "rc", "echo $FROM_RC; echo 'exec sh' >~/.bashrc").stdout == "yes\n"
    assert "~/.bashrc" in sky("exec", "rc", "echo ran", expect=100).stderr


def test_a_progress_bar_keeps_its_ranks_prefix(sky):
    printed = sky.launch("bars", "--num-nodes", 2, r"printf '1\r2\r\n'", text=False).stdout
    assert b"(head, rank=0) 1\r(head, rank=0) 2\r\n" in printed


def test_closed_streams_narrow_encodings_and_misplaced_flags(sky):
    sky.run("bash", "-c", "anysky exec one -n 日本 'echo hi; exit 1' <&- >&- 2>&-", expect=100)
    assert "??" in sky("queue", "one", env={"PYTHONIOENCODING": "cp1252"}).stdout
    for words in (["ls", "-la"], ["python3", "-c", "print(1)"]):
        assert "in quotes" in sky("exec", "one", *words, expect=2).stderr


def test_finished_jobs_leave_nothing_on_the_node_and_unchecked_wishes_get_a_note(sky):
    assert "not checked for `disk_size`" in sky.launch("clean", "--disk-size", 9000).stderr
    for _ in range(5):
        sky("exec", "clean", "true")
    (node,) = (each for each in sky.node_folders() if each.name.startswith("clean-"))
    until(lambda: not list((node / "jobs").iterdir()))
    # A rank's folder goes when a later job ends, if its runner was still there when its own did.
    until(lambda: sky("exec", "clean", "true") and len(list((node / "ranks").iterdir())) <= 2)
