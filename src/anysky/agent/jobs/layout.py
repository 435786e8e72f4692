"""Where a job's ranks are, so that a command it sends to another node gets that node's variables. Pure."""

from __future__ import annotations

import json
from typing import Iterable, Mapping

from anysky.agent.protocol.messages import with_aliases

VARIABLE = "ANYSKY_JOB_LAYOUT"


def describe(phase: str, names: Iterable[str], places: Iterable[tuple[int, Iterable[str]]]) -> str:
    """`names` are the job's variables. Their values, which may be secrets, stay in its processes."""
    cards = [[node, ",".join(held)] for node, held in places]
    return json.dumps({"phase": phase, "names": list(names), "places": cards}, separators=(",", ":"))


def nodes_of(environment: Mapping[str, str]) -> list[int]:
    """The cluster's nodes that the caller's job is on, by the job's ranks. Outside a job, none."""
    return (
        [node for node, _ in json.loads(environment[VARIABLE])["places"]] if VARIABLE in environment else []
    )


def variables_on(node: int, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables of the caller's job, as its rank on `node` has them. Outside a job, none."""
    if VARIABLE not in environment:
        return {}
    job = json.loads(environment[VARIABLE])
    found = {name: environment[name] for name in (*job["names"], VARIABLE) if name in environment}
    nodes, cards = nodes_of(environment), dict(job["places"]).get(node, "")
    prefix = "SETUP_" if job["phase"] == "setup" else ""
    found.update(with_aliases({f"{prefix}NUM_GPUS_PER_NODE": str(len(cards.split(",")) if cards else 0)}))
    for name in with_aliases({f"{prefix}NODE_RANK": ""}):
        found.pop(name, None)
        if node in nodes:
            found[name] = str(nodes.index(node))
    return found if prefix else {"CUDA_VISIBLE_DEVICES": cards, **found}
