import pytest

from tcup.errors import InputError

FRONT = ("trials=1", "sl.epochs=1", "rl.epochs=2", "rl.script=[[90, 14], [70, 18]]")


def test_hypervolume_is_measured_from_the_reference_or_else_the_floor_or_else_zero(sweep_here):
    floored = sweep_here(*FRONT, "floors={bleu: 12}")
    assert floored.reference() == {"success": 0, "bleu": 12}
    assert floored.hypervolume() == 90 * 2 + 70 * 4
    stated = sweep_here(*FRONT, "floors={bleu: 12}", "reference={success: 80, bleu: 13}")
    assert stated.hypervolume() == 10 * 1


def test_a_reference_names_objectives(sweep_here):
    with pytest.raises(InputError, match=r"reference\.blue: not an objective"):
        sweep_here("reference={blue: 1}")
