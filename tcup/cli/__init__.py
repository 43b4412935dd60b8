"""The `tcup` command."""

import importlib
import os
import pkgutil
import sys
import warnings

import typer

from tcup.cli import commands
from tcup.errors import TcupError


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Train latent-action dialogue policies and trade task success against language quality.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    # Without a callback Typer would treat a lone command as the whole program.
    app.callback()(lambda: None)
    return app


def main() -> None:
    # OpenMP's idle threads spin for milliseconds. When other programs want the cores, that spinning
    # starves the one thread that has work, and training slows by orders of magnitude.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        build_app()(prog_name="tcup")
    except TcupError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
