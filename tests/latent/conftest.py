import numpy as np
import pytest
import torch

from tcup.data.demo import demo_corpus
from tcup.latent.settings import SupervisedSettings
from tcup.latent.supervised import SupervisedTrainer
from tcup.nets.runtime import Runtime, Workers

LATENTS = {
    "gaussian": {"kind": "gaussian", "size": 12},
    "categorical": {"kind": "categorical", "variables": 12, "classes": 4},
}


@pytest.fixture(scope="session")
def small_corpus(private_cache):
    return demo_corpus(200)


@pytest.fixture(scope="session")
def small_settings():
    def settings(family="gaussian", **changes):
        sizes = {"embedding": 16, "encoder": 16, "hidden": 40, "head": 48, "history": 1}
        training = {
            "epochs": 12,
            "batch_size": 48,
            "learning_rate": 2e-2,
            "optimiser": "muon",
            "precision": "fp32",
        }
        return SupervisedSettings(**{"latent": LATENTS[family], **sizes, **training, **changes})

    return settings


@pytest.fixture(scope="session")
def cpu():
    return Runtime.start(precision="fp32")


@pytest.fixture(scope="session", params=LATENTS)
def parent(request, small_corpus, small_settings, cpu, tmp_path_factory):
    """A briefly trained supervised checkpoint of each family. The categorical one has attention."""
    settings = small_settings(request.param, attention=request.param == "categorical")
    training = SupervisedTrainer(settings, small_corpus, 0, cpu, Workers())
    for epoch in range(1, settings.epochs + 1):
        training.run_epoch(0, epoch)
    folder = tmp_path_factory.mktemp(request.param)
    training.save(folder)
    return folder


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return torch.device(request.param)
