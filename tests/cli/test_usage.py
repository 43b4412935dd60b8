"""The help and a missing argument crash with an old Typer beside a new Click, so they hold its floor."""

from importlib.metadata import version

import typer.main

from tcup.cli import build_app


def test_every_command_shows_its_help(invoke):
    for name in typer.main.get_command(build_app()).commands:
        assert f"{name} [OPTIONS]" in invoke(name, "--help").output


def test_the_version_needs_no_command(invoke):
    assert invoke("--version").stdout.startswith(f"tcup {version('tcup')}")


def test_a_missing_argument_is_named(invoke):
    done = invoke("cluster", "check")
    assert done.exit_code == 2
    assert "Missing argument" in done.output
