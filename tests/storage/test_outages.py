import time

import pytest

from tcup.storage import stores


@pytest.fixture
def clock(monkeypatch):
    """The pauses so far, which take no real time."""
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    monkeypatch.setattr(time, "monotonic", lambda: float(sum(pauses)))
    monkeypatch.setattr(stores, "_has_answered", set())
    monkeypatch.setattr(stores, "_deadlines", {})
    return pauses


def ask(back_at=0.0, fault="away"):
    def request():
        if time.monotonic() < back_at:
            raise OSError(fault)
        return "answer"

    return stores.retry("store", request, lambda error: str(error) == "away")


def test_a_store_that_never_answered_or_that_refuses_is_not_waited_for(clock):
    with pytest.raises(OSError, match="away"):
        ask(back_at=5)
    ask()
    with pytest.raises(OSError, match="denied"):
        ask(back_at=5, fault="denied")
    assert clock == []


def test_each_outage_gets_five_minutes_in_all(clock, caplog):
    stores.expect("store")
    assert ask(back_at=290) == "answer"
    for _ in range(3):
        with pytest.raises(OSError, match="away"):
            ask(back_at=1000)
        assert sum(clock) == 290 + 300
    assert len(caplog.records) == 2


def test_a_signal_ends_the_wait(clock, monkeypatch):
    stores.expect("store")
    monkeypatch.setattr(stores, "interrupted", True)
    with pytest.raises(OSError, match="away"):
        ask(back_at=5)
    assert clock == []


def test_what_tidies_up_after_ctrl_c_does_not_wait_again(clock, monkeypatch):
    def ctrl_c(_):
        raise KeyboardInterrupt

    stores.expect("store")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(time, "sleep", ctrl_c)
        ask(back_at=5)
    with pytest.raises(OSError, match="away"):
        ask(back_at=5)
    assert clock == []
