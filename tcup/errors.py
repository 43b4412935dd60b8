"""The errors that reach a user as a message, without a traceback."""


class TcupError(Exception):
    """Something failed for a reason that the message explains. The command exits with 1."""

    exit_code = 1


class InputError(TcupError, ValueError):
    """A file, option or value is wrong. The message names it and the cause; the command exits with 2."""

    exit_code = 2
