"""The command line: parsing and printing only. Commands import their work late, to keep --help quick."""

import re
import signal
import sys
from pathlib import Path

import typer

from ipmf.cli import models, sampling, training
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
    training.train,
    sampling.translate,
    sampling.generate,
    sampling.fates,
    models.evaluate,
    training.tradeoff,
    models.info,
    models.export,
    models.demo,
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
        app([*map(_expand_home, sys.argv[1:] if arguments is None else arguments)], prog_name="ipmf")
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
        advice = (
            "Check the path and its permissions." if wrong_path else "Files written before this are whole."
        )
        subject = error.filename or "A system call failed"
        _fail(f"{subject}: {error.strerror or error}. {advice}", 2 if wrong_path else 1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _expand_home(argument: str) -> str:
    """Expand a leading `~`, which a shell leaves after `--out=`, in quotes, and always on Windows."""
    return re.sub(r"^(--[\w-]+=)?~(?=[/\\]|$)", lambda match: f"{match[1] or ''}{Path.home()}", argument)


def _fail(message: str, status: int) -> None:
    typer.echo(f"Error: {message}", err=True)
    sys.exit(status)
