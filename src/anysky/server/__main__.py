"""`python -m anysky.server`: the server, in the foreground."""

import argparse
import gc
import sys
import warnings
from pathlib import Path

from anysky.errors import AnyskyError
from anysky.home import ensure_home


def main() -> int:
    try:
        return _run()
    except KeyboardInterrupt:
        return 130


def _run() -> int:
    """The imports are in here, so that Ctrl-C during them is quiet too."""
    from filelock import FileLock, Timeout

    from anysky.api.protocol import ALREADY_RUNNING, SERVER_LOCK, read_deployment

    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, help="also listen on loopback, with a token")
    parser.add_argument("--stay", action="store_true", help="do not exit when there is nothing to watch")
    parser.add_argument(
        "--chore", nargs="+", help="do this instead: backup FILE, restore FILE, move or gateway"
    )
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="asyncssh")  # deprecations that are not the user's to mend
    try:
        home = ensure_home()
        if arguments.chore:
            return _do_chore(home, *arguments.chore)
        # Taken before the slow imports, so that a second server costs next to nothing.
        with FileLock(home / SERVER_LOCK, timeout=0):
            gc.disable()  # importing makes many objects and no garbage
            from anysky.server.process import serve

            gc.freeze()
            gc.enable()
            serve(home, arguments.port, arguments.stay, read_deployment(home))
    except Timeout:
        print("A server is already running for this state folder.", file=sys.stderr)
        return ALREADY_RUNNING
    except (AnyskyError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _do_chore(home: Path, name: str, file: str = "") -> int:
    import asyncio

    from filelock import FileLock

    from anysky.api.protocol import SERVER_LOCK
    from anysky.server import backups, gateway_host

    if name == "backup":
        print(asyncio.run(backups.back_up(home, Path(file))), file=sys.stderr)
    elif name == "gateway":
        asyncio.run(gateway_host.run(home))
    else:
        with FileLock(home / SERVER_LOCK, timeout=0):
            work = backups.restore(home, Path(file)) if name == "restore" else backups.move(home)
            print(asyncio.run(work), file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
