"""`earlycall promote`."""

from typing import Annotated

import typer

from earlycall.errors import InputError

app = typer.Typer()


@app.command()
def promote(
    name: Annotated[str, typer.Argument(help="The registered model, such as earlycall-toolathlon.")],
    version: Annotated[int | None, typer.Option(min=1, help="By default, @challenger.")] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Return to the champion before this one.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Skip the gate.")] = False,
    accuracy: Annotated[float | None, typer.Option(help="The least accuracy of halts, such as 0.95.")] = None,
    max_distortion: Annotated[float | None, typer.Option(help="The most distortion, in points.")] = None,
    max_overhead_ms: Annotated[float | None, typer.Option(help="The longest median decision.")] = None,
) -> None:
    """Make a version @champion if its recorded figures pass the gate, or roll back. Exits with 1 if they do not."""
    given = {"accuracy": accuracy, "max_distortion": max_distortion, "max_overhead_ms": max_overhead_ms}
    limits = {key: value for key, value in given.items() if value is not None}
    if rollback and (force or version or limits):
        raise InputError("--rollback takes no other option; to choose the version, use --version N --force")
    if force and limits:
        raise InputError("--force skips the gate, so it takes no limits")

    from earlycall import registry

    if rollback:
        verdict = registry.rollback(name)
    elif force:
        verdict = registry.force(name, version)
    else:
        verdict = registry.promote_as_measured(name, version, limits)
    typer.echo(verdict)
    if verdict.promoted:
        typer.echo("A running server keeps its old model until it is restarted.")
    if verdict.champion != verdict.version:
        raise typer.Exit(1)
