"""A pytest plug-in. With `--cov=tcup/NAME`, only the tests in `tests/NAME` are traced.

Before Python 3.12, tracing slows all code, measured or not.
"""

import pytest
from coverage import Coverage


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    tracer = Coverage.current()
    if tracer is None or f"tcup/{item.path.parent.name}" in item.config.option.cov_source:
        return (yield)
    tracer.stop()
    try:
        return (yield)
    finally:
        tracer.start()
