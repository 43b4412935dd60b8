"""The `tcup` command."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated

import typer

from tcup.cli import checkpoints, corpus, front, report, sweep, tracking
from tcup.cli.options import note, printable
from tcup.errors import TcupError, saying


def build_app() -> typer.Typer:
    app = _group(
        "Train latent-action dialogue policies and trade task success against language quality.",
        *(sweep.sweep, sweep.status, sweep.train),
        *(front.pareto, front.pick, front.blend, checkpoints.compare, sweep.ablate, report.report),
        *(checkpoints.evaluate, corpus.score, report.latents, checkpoints.chat, tracking.ui, tracking.sync),
    )
    app.callback()(_options)
    app.add_typer(_group("Get a corpus, or describe one.", corpus.download, corpus.info), name="data")
    app.add_typer(_group("Prepare a Ray cluster.", tracking.check), name="cluster")
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from tcup.storage.environment import version_text

        print(version_text())
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _group(purpose: str, *commands: Callable[..., None]) -> typer.Typer:
    group = typer.Typer(
        help=purpose,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in commands:
        group.command()(command)
    return group


def main() -> None:
    # OpenMP's idle threads spin for milliseconds. When other programs want the cores, that spinning
    # starves the one thread that has work, and training slows by orders of magnitude.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        with _own_stdout(), saying(lambda message: note(printable(message))):
            build_app()(prog_name="tcup")
    except TcupError as error:
        note(printable(f"error: {error}"))
        sys.exit(error.exit_code)
    except BrokenPipeError:  # The reader, such as `head`, has what it wanted.
        sys.exit(1)
    except OSError as error:  # Such as a full disk.
        note(printable(f"error: {error}"))
        sys.exit(1)


@contextmanager
def _own_stdout() -> Iterator[None]:
    """Keep the real stdout for `sys.stdout` alone, and close it here, where a failure can be reported.

    From now on file descriptor 1 leads to stderr, so no child process or C library can spoil `--json`.
    A terminal is left as it is, since line editing needs that descriptor.
    """
    real = sys.__stdout__
    if real is None or sys.stderr is None or real.isatty():
        yield
        return
    real.flush()
    with open(os.dup(1), "w", buffering=1, encoding=real.encoding, errors="backslashreplace") as stdout:
        os.dup2(2, 1)
        with redirect_stdout(stdout):
            yield
