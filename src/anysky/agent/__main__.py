"""The zipapp's entry point. Each verb imports only its own module, so that the small ones stay small."""

import sys

MODULES = {
    "install": "anysky.agent.install",
    "attach": "anysky.agent.attach",
    "supervise": "anysky.agent.supervisor",
    "rank": "anysky.agent.jobs.runner",
    "enter": "anysky.agent.environment.enter",
    "guest": "anysky.agent.ssh.guest",
    "ssh": "anysky.agent.ssh.ssh_command",
    "scp": "anysky.agent.ssh.scp_command",
    "sftp": "anysky.agent.ssh.sftp",
    "ray": "anysky.agent.jobs.ray_cluster",
    "host": "anysky.agent.shared_host",
    "fuse": "anysky.agent.buckets.fuse",
    "container": "anysky.agent.containers.container",
    "keep": "anysky.agent.ending.container_keeper",
    "archive": "anysky.agent.ssh.archive",
    "supply": "anysky.agent.tools.supply",
}


def main() -> None:
    module = MODULES[sys.argv[1]]
    __import__(module)
    sys.exit(sys.modules[module].main(*sys.argv[2:]))


if __name__ == "__main__":
    main()
