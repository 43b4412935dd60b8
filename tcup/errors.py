"""The errors that reach a user as a message, without a traceback."""

import signal


class TcupError(Exception):
    """Something failed for a reason that the message explains. The command exits with 1."""

    exit_code = 1


class InputError(TcupError, ValueError):
    """A file, option or value is wrong. The message names it and the cause; the command exits with 2."""

    exit_code = 2


class Interrupted(TcupError):
    """A signal ended the run. The same command goes on from where it was."""

    def __init__(self, number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(number).name}; the same command resumes")
        self.exit_code = 128 + number
