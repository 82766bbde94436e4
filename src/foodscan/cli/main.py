"""The `foodscan` command: the Typer application and its exit status."""

import sys
from importlib import import_module

import typer

from foodscan.errors import FoodscanError, UsageError

# Command NAME is the function `run_NAME` of the module `foodscan.cli.NAME`.
COMMANDS = (
    *("process", "render", "report", "calibrate", "capture", "simulate", "augment", "export"),
    *("train", "evaluate", "estimate", "doctor"),
)
FAILURE_EXIT_STATUS = 1
USAGE_EXIT_STATUS = 2

app = typer.Typer(
    help="Convert raw 3D scans of meals into training datasets with ground-truth food volumes.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command_name in COMMANDS:
    app.command(command_name)(getattr(import_module(f"foodscan.cli.{command_name}"), f"run_{command_name}"))


@app.callback()
def enable_flag_names() -> None:
    # Typer calls this only before a command, so `foodscan --help` does not import rich.
    from foodscan.console import IS_COMMAND_LINE

    IS_COMMAND_LINE.set(True)


def run_cli() -> None:
    """Run the command line. An error that the user can fix becomes a message and an exit status."""
    try:
        app()
    except (FoodscanError, OSError) as error:
        from foodscan.console import adapt_to_interface

        typer.echo(f"Error: {adapt_to_interface(str(error))}", err=True)
        sys.exit(USAGE_EXIT_STATUS if isinstance(error, UsageError) else FAILURE_EXIT_STATUS)
    except ImportError as error:
        from foodscan.pipeline.health import suggest_import_fix

        sys.exit(f"Error: A required library failed to import ({error}). {suggest_import_fix(str(error))}")
