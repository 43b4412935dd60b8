import os
from types import SimpleNamespace

import pytest

from tcup.patching import environment, patched


def test_a_missing_attribute_is_an_error_and_undoes_the_rest():
    owner = SimpleNamespace(a=1)
    with patched(owner, a=2):
        assert owner.a == 2
    with pytest.raises(AttributeError), patched(owner, a=2, b=3):
        pass
    assert vars(owner) == {"a": 1}


def test_only_the_given_variables_are_restored(monkeypatch):
    monkeypatch.setenv("TCUP_A", "before")
    with environment({"TCUP_A": "a", "TCUP_B": "b"}):
        assert (os.environ["TCUP_A"], os.environ["TCUP_B"]) == ("a", "b")
        monkeypatch.setenv("TCUP_C", "c")
    assert [os.environ.get(f"TCUP_{name}") for name in "ABC"] == ["before", None, "c"]
