"""The zipapp's entry point. Each verb imports only its own module, so that the small ones stay small."""

import sys

MODULES = {
    "install": "anysky.agent.install",
    "attach": "anysky.agent.attach",
    "supervise": "anysky.agent.supervisor",
    "rank": "anysky.agent.runner",
    "enter": "anysky.agent.enter",
    "guest": "anysky.agent.guest",
    "ssh": "anysky.agent.node_ssh",
    "scp": "anysky.agent.node_scp",
    "sftp": "anysky.agent.sftp",
    "ray": "anysky.agent.ray_cluster",
    "host": "anysky.agent.host",
    "fuse": "anysky.agent.fuse",
    "container": "anysky.agent.container",
    "keep": "anysky.agent.keeper",
    "archive": "anysky.agent.archive",
    "supply": "anysky.agent.tools",
}


def main() -> None:
    module = MODULES[sys.argv[1]]
    __import__(module)
    sys.exit(sys.modules[module].main(*sys.argv[2:]))


if __name__ == "__main__":
    main()
