"""The libraries that only the `analysis` extra installs."""

from importlib.util import find_spec

from tcup.errors import TcupError


def require(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise TcupError(f'{purpose} needs {module}; in tcup\'s folder, run: pip install ".[analysis]"')
