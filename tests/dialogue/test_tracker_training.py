import pytest
import torch

from tcup.data.demo import demo_archive
from tcup.data.multiwoz.dialogues import prepare_dialogues
from tcup.dialogue.settings import TrackerSettings
from tcup.dialogue.tracker import Tracker, TrackerTrainer
from tcup.nets.packed_sequence import Packing
from tcup.nets.runtime import Runtime, Workers


def trainer(device="cpu", dtype=torch.float32, **changes):
    settings = TrackerSettings(width=8, layers=2, epochs=2, batch_size=16, **changes)
    runtime = Runtime(torch.device(device), dtype)
    return TrackerTrainer(settings, prepare_dialogues(demo_archive(40)), 0, runtime, Workers())


def test_a_resumed_stage_ends_with_the_same_weights(tmp_path):
    whole, resumed = trainer(), trainer()
    whole.run_epoch(0, 1)
    whole.save(tmp_path)
    whole.save_state(tmp_path)
    whole.run_epoch(0, 2)
    resumed.restore(tmp_path, tmp_path)
    resumed.run_epoch(0, 2)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_the_gpu_s_padded_step_has_the_packed_step_s_loss():
    tracker = trainer(dropout=0)
    [batch, *_] = tracker.batches(0, 1)
    tensors = tuple(tracker.noisy(batch))
    packed = tracker.mean_losses(Packing.of(tracker.lengths[batch], torch.device("cpu")), tensors, len(batch))
    assert tracker.fixed_shape_step(*tensors)["loss"].item() == pytest.approx(packed["loss"].item(), rel=1e-5)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_on_a_gpu_the_steps_are_a_graph_and_follow_the_cpu_s(dtype, tmp_path):
    cpu, gpu = trainer(dropout=0), trainer("cuda", dtype, dropout=0)
    [expected], [terms] = cpu.run_epoch(0, 1), gpu.run_epoch(0, 1)
    assert gpu.graphed.graph is not None
    assert terms["loss"] == pytest.approx(expected["loss"], rel=0.02)

    gpu.save(tmp_path)
    gpu.save_state(tmp_path)
    assert gpu.tracker.follow(gpu.held_out) == Tracker.load(tmp_path).follow(gpu.held_out)
    resumed = trainer("cuda", dtype, dropout=0)
    resumed.restore(tmp_path, tmp_path)
    assert resumed.run_epoch(0, 2)[0]["loss"] == pytest.approx(cpu.run_epoch(0, 2)[0]["loss"], rel=0.02)
