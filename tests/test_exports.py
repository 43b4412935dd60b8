import ast
from pathlib import Path

import tcup


def test_type_checkers_see_the_objects_that_the_package_exports():
    stub = Path(tcup.__file__).with_suffix(".pyi").read_text()
    declared = {"__package__": "tcup"}
    exec(stub, declared)
    # A stub exports only what it imports with `as`.
    names = [node.asname for node in ast.walk(ast.parse(stub)) if isinstance(node, ast.alias)]
    assert {name: declared[name] for name in names} == {name: getattr(tcup, name) for name in tcup.__all__}
