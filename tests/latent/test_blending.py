import shutil

import pytest
import torch

from tcup.latent.blending import Blender
from tcup.latent.model import LatentActionModel
from tcup.nets.checkpoint import FROZEN, WEIGHTS, save_layered
from tcup_trainables.latent_action import TRAINABLE


def test_a_blend_is_the_weighted_mean_and_scores_as_evaluate_does(parent, small_corpus, tmp_path):
    def child(name, trained, layered=False):
        model, folder = LatentActionModel.load(parent), tmp_path / name
        state = model.state_dict()
        moved = {
            key: value + 0.05 * torch.randn_like(value)
            for key, value in state.items()
            if key.startswith(trained)
        }
        model.load_state_dict(state | moved)
        folder.mkdir()
        save_layered(folder, parent, moved) if layered else model.save(folder)
        return folder

    layered, whole = child("layered", "prior.", layered=True), child("whole", "prior.")
    deep = child("deep", ("prior.", "encoder."))
    blender = Blender(parent, small_corpus)
    # The one that changed the encoder comes between, so what it leaves behind would show in the last.
    for ends in ([layered, whole], [deep, layered], [whole, layered]):
        into = tmp_path / "blend"
        into.mkdir()
        metrics = blender(ends, (0.75, 0.25), into)
        first, second, blend = (LatentActionModel.load(each).state_dict() for each in (*ends, into))
        torch.testing.assert_close(blend, {name: 0.75 * first[name] + 0.25 * second[name] for name in first})
        evaluated = TRAINABLE.evaluate(into, small_corpus.folder, "validation").metrics
        assert metrics == pytest.approx({name: evaluated[name] for name in metrics})
        assert deep in ends or (into / FROZEN).samefile(parent / WEIGHTS)
        assert isinstance(TRAINABLE.load(into).respond("i need a hotel"), str)
        shutil.rmtree(into)
