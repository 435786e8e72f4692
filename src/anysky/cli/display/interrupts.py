"""What a command says on Ctrl-C: what goes on without it, and how to come back."""

from collections.abc import Sequence

import click

from anysky.cli.display import output

Steps = Sequence[tuple[str, str]]

_KEY = "anysky.goes_on"
_CLUSTERS = [("anysky api status", "see the requests under way"), ("anysky status", "see the clusters")]
# For the commands that change something, until they know more.
_WHERE_TO_LOOK: dict[str, Steps] = {
    **dict.fromkeys(("launch", "exec", "start", "stop", "down", "autostop", "cancel", "adopt"), _CLUSTERS),
    **dict.fromkeys(
        ("jobs launch", "jobs cancel", "bench launch", "bench down"),
        (("anysky jobs queue", "see the managed jobs"),),
    ),
    **dict.fromkeys(("jobs pool apply", "jobs pool down"), (("anysky jobs pool status", "see the pools"),)),
    **dict.fromkeys(
        ("serve up", "serve update", "serve rollback", "serve down"),
        (("anysky serve status", "see the services"),),
    ),
    **dict.fromkeys(("volumes apply", "volumes delete"), (("anysky volumes ls", "see the volumes"),)),
}
_COPIES = ("cp", "storage cp")


def goes_on(what: str, steps: Steps) -> None:
    """From now until the next call, that is what Ctrl-C leaves running."""
    if context := click.get_current_context(silent=True):
        context.meta[_KEY] = what, steps


def say_what_goes_on(context: click.Context, words: Sequence[str]) -> None:
    names = [" ".join(words[:count]) for count in (1, 2, 3)]
    if _KEY in context.meta:
        what, steps = context.meta[_KEY]
        text = f"Detached. {what} goes on."
    elif steps := next(filter(None, map(_WHERE_TO_LOOK.get, names)), ()):
        text = "Interrupted. If the server has the request already, it goes on."
    else:
        text = "Interrupted. The copy is not complete." if {*names} & {*_COPIES} else ""
    output.note(text and f"\n{text}")
    if steps:
        output.next_steps(steps)
