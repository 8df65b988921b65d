"""The command line: parsing and printing only. Commands import their work late, to keep --help quick."""

import re
import signal
import sys
from pathlib import Path

import typer

from ipmf.cli import demo, evaluate, export, fates, generate, info, tradeoff, train, translate
from ipmf.errors import InputError, TrainingError
from ipmf.version import __version__

app = typer.Typer(
    help="Train Schrödinger bridges between unpaired images or vectors, and translate with them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    train.train,
    translate.translate,
    generate.generate,
    fates.fates,
    evaluate.evaluate,
    tradeoff.tradeoff,
    info.info,
    export.export,
    demo.demo,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version and stop.")) -> None:
    if version:
        typer.echo(f"ipmf {__version__}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. Exits with 2 on a user's mistake, 1 on any other failure, and 130 on Ctrl-C."""
    try:
        app([*map(_at_home, sys.argv[1:] if arguments is None else arguments)], prog_name="ipmf")
    except InputError as error:
        _fail(str(error), 2)
    except TrainingError as error:
        _fail(str(error), 1)
    except MemoryError as error:
        _fail(f"Ran out of memory ({str(error) or 'MemoryError'}). Give smaller inputs, or fewer.", 1)
    except OSError as error:
        wrong_path = isinstance(
            error,
            PermissionError | FileNotFoundError | FileExistsError | NotADirectoryError | IsADirectoryError,
        )
        cure = "Check the path and its permissions." if wrong_path else "Files written before this are whole."
        _fail(
            f"{error.filename or 'A system call failed'}: {error.strerror or error}. {cure}",
            2 if wrong_path else 1,
        )
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _at_home(argument: str) -> str:
    """Expand a leading `~`, which a shell leaves after `--out=`, in quotes, and always on Windows."""
    return re.sub(r"^(--[\w-]+=)?~(?=[/\\]|$)", lambda match: f"{match[1] or ''}{Path.home()}", argument)


def _fail(message: str, status: int) -> None:
    typer.echo(f"Error: {message}", err=True)
    sys.exit(status)
