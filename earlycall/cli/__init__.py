"""The command line. Each module defines an `app`, and imports what its commands need only when they run."""

import importlib
import io
import pkgutil
import sys

import typer
from pydantic import ValidationError

from earlycall.errors import EarlycallError


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Halt agent benchmark runs once their outcome is clear.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(__path__):
        if commands := getattr(importlib.import_module(f"earlycall.cli.{module.name}"), "app", None):
            app.add_typer(commands)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names come from logs, and the terminal may be unable to show them.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(prog_name="earlycall")
    except EarlycallError as error:
        sys.exit(f"error: {error}")
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
        sys.exit(f"error: {'; '.join(causes)}")
