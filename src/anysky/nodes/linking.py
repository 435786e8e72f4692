"""Opens the link to a node's agent."""

from collections.abc import Callable

from anysky.agent.protocol.link import Link
from anysky.nodes.bootstrap import start_agent
from anysky.nodes.depot import Depot, serve_tools
from anysky.nodes.transport import Site


async def open_link(site: Site, node_name: str, depot: Callable[[], Depot] | None = None) -> Link:
    """With no depot it is a visitor's, who takes the agent as it is."""
    owner = "holder" if site.is_held else "shared" if site.is_shared else "whole"
    role = "server" if depot else "visitor"
    process = await start_agent(
        site, "attach", f"nodes/{node_name}", owner, role, depot=depot() if depot else None
    )
    link = Link(process.output, process)
    if depot is not None:
        serve_tools(link, depot)
    return link
