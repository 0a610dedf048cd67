"""The command line: flags in, text out."""

import logging
import sys
from importlib import import_module
from typing import Annotated

import typer

import csiloc
from csiloc.core.errors import InputError

COMMANDS = (
    "demo", "inspect", "convert", "manifest", "fit", "recalibrate", "locate",
    "evaluate", "study", "dataset", "serve", "record", "sender", "simulate", "export",
)  # fmt: skip


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"csiloc {csiloc.__version__}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Wi-Fi channel state information in, a person's position in metres out."""


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    """Return the application with the commands in `names`, whose modules alone are imported."""
    app = typer.Typer(
        callback=_handle_global_options,
        context_settings={"help_option_names": ["-h", "--help"]},
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name in names:
        app.command(name)(import_module(f"csiloc.cli.commands.{name}").run_command)
    return app


def main(arguments: list[str] | None = None) -> int:
    """Run the command in `arguments`, by default those of the process, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    log = logging.getLogger("csiloc")
    handler = logging.StreamHandler()
    log.addHandler(handler)
    previous_level = log.level
    log.setLevel(logging.INFO)
    try:
        requested = tuple(name for name in arguments[:1] if name in COMMANDS)
        return build_app(requested or COMMANDS)(arguments, prog_name="csiloc", standalone_mode=False) or 0
    except InputError as error:
        log.error("csiloc: %s", error)
        return 2
    except OSError as error:
        log.error("csiloc: %s%s", f"{error.filename}: " if error.filename else "", error.strerror or error)
        return 2 if isinstance(error, FileNotFoundError | IsADirectoryError | PermissionError) else 1
    except typer.TyperException as error:
        log.error("%s", error.format_message() if not arguments else f"csiloc: {error.format_message()}")
        return 2
    finally:
        log.removeHandler(handler)
        log.setLevel(previous_level)
