from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import tcup

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def last_output(name, folder):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    NotebookClient(notebook, startup_timeout=600, resources={"metadata": {"path": folder}}).execute()
    return notebook.cells[-1].outputs[-1].data["text/plain"]


@pytest.mark.ray
def test_sweep_to_pick(tmp_path):
    figures = last_output("sweep_to_pick", tmp_path)
    assert "latents-domain" in figures and "latents-action" in figures
    assert (tmp_path / "policy" / "provenance.json").exists()
    for point in tcup.pareto(tmp_path / "sweeps" / "notebook")["front"]:
        assert (
            point["intervals"]["bleu"]["low"] < point["metrics"]["bleu"] < point["intervals"]["bleu"]["high"]
        )


@pytest.mark.ray
def test_ablations_in_mlflow(tmp_path):
    assert "ablation.csv" in last_output("ablations_in_mlflow", tmp_path)
    stages = tcup.status(tmp_path / "sweeps" / "variants")["stages"]
    assert sorted(stage["name"] for stage in stages) == ["rl"] * 4 + ["sl"] * 2


@pytest.mark.server
def test_whole_study(tmp_path):
    assert "toprule" in last_output("whole_study", tmp_path)
    study = tcup.status(tmp_path / "sweeps" / "study")
    assert [revision["trials"] for revision in study["revisions"]] == [3, 5]
    assert {trial["state"] for trial in study["trials"]} == {"complete"}
    assert "rl.reward_weight" in study["trials"][7]["params"]
    assert tcup.status(tmp_path / "sweeps" / "reward")["stages"][0]["reused"]
    assert (tmp_path / "front.pdf").read_bytes().startswith(b"%PDF")
