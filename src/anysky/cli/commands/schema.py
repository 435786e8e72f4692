"""`anysky schema`."""

import click

from anysky.spec.schemas import FORMATS, schema_text


@click.command()
@click.argument("kind", type=click.Choice(list(FORMATS)), default="task")
def schema(kind: str) -> None:
    """Print the JSON Schema of a kind of file, for editors."""
    click.echo(schema_text(kind), nl=False)
