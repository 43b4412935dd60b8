import pytest

import tcup
from tcup.spec.loading import load_spec


def placed(toy, has_gpu, *overrides):
    requests = load_spec(toy, overrides).placed(lambda: has_gpu).stage_resources().values()
    return [(request.gpus, request.largest_pack, request.on_train) for request in requests]


def test_auto_takes_each_stages_share_of_a_card_and_packs_more_there(toy):
    assert placed(toy, True, "resources.gpus=auto") == [(0.5, 1, True), (1, 256, True)]
    assert placed(toy, False, "resources.gpus=Auto", "resources.pack=auto") == [(0, 1, False), (0, 4, False)]
    assert placed(toy, True, "resources={gpus: auto, launcher: local, pack: 8}") == [
        (0.5, 1, False),
        (1, 8, False),
    ]
    assert placed(toy, True, "resources={gpus: auto, launcher: actor}") == [(0, 1, False), (0, 4, False)]


def test_nobody_looks_for_a_card_unless_a_stage_says_auto(toy):
    assert not load_spec(toy, ["resources.gpus=1"]).placed(lambda: pytest.fail("it looked")).has_gpu


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("resources.pack=0", "resources.pack: should be greater than or equal to 1"),
        ("resources.rl.pack=many", "resources.rl.pack: should be a number or auto, not 'many'"),
        ("resources.gpus=all", "resources.gpus: should be a number or auto"),
        ("resources.sl.pack=4", "resources.sl.pack: the stage 'sl' runs one trial at a time"),
        ("resources.rl.launcher=local", "'local' is for the whole sweep"),
        ("keep=best", "keep: should be 'stage', 'front' or 'all'"),
    ],
)
def test_a_wrong_request_is_refused_by_its_key(toy, override, cause):
    with pytest.raises(tcup.InputError, match=cause):
        load_spec(toy, [override])
