import pytest
from act_corpora import write_dstc2

import tcup
from tcup.data.acts.prepared import load_corpus, prepare_corpus


@pytest.fixture(scope="session")
def restaurants(tmp_path_factory):
    return write_dstc2(tmp_path_factory.mktemp("restaurants"))


@pytest.fixture(scope="session")
def restaurant_corpus(restaurants):
    return load_corpus(prepare_corpus(restaurants, "dstc2"))


@pytest.fixture(scope="session")
def small_sizes():
    layers = {"embedding": 16, "hidden": 32, "policy_hidden": 32}
    return layers | {"learning_rate": 0.02, "dropout": 0.1, "batch_size": 32}


@pytest.fixture(scope="session")
def small_overrides(small_sizes):
    return [*(f"sl.{key}={value}" for key, value in small_sizes.items()), "rl.epochs=1", "resources.cpus=1"]


@pytest.fixture(scope="session")
def trained_gdp(restaurants, small_overrides, tmp_path_factory):
    """What `tcup train gdp-dstc2` returns for the generated corpus."""
    return tcup.train(
        "gdp-dstc2", data=restaurants, out=tmp_path_factory.mktemp("run"), overrides=small_overrides
    )
