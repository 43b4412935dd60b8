"""From a point of the front to an export, an ablation, a figure and a table."""

import csv
import re
from xml.etree import ElementTree

import pytest

import tcup
from tcup.analysis.formats import Estimate, Table
from tcup.errors import InputError, TcupError

TOY = {"trainable": "toy:TRAINABLE"}
HERE = {"resources.launcher": "local", "tracking": False}


@pytest.fixture
def swept(toy, tmp_path):
    tcup.run_sweep(toy, out=tmp_path / "sweep", trials=8, overrides=HERE)
    return tmp_path / "sweep"


def test_a_point_is_the_row_of_pareto(swept, tmp_path):
    front = tcup.pareto(swept)["front"]
    for row, point in enumerate(front, 1):
        picked = tcup.pick(swept, tmp_path / "best", point=row, **TOY)
        assert (picked["params"], picked["metrics"]) == (point["params"], point["metrics"])
    for wrong in (0, len(front) + 1):
        with pytest.raises(InputError, match=f"rows 1 to {len(front)}"):
            tcup.pick(swept, tmp_path / "best", point=wrong, **TOY)
    with pytest.raises(InputError, match="cannot go with --best"):
        tcup.pick(swept, tmp_path / "best", point=1, best="bleu", **TOY)


def test_a_flagged_point_is_refused_and_no_other_is_taken(front, tmp_path):
    folder = front()
    with pytest.raises(TcupError, match=r"It babbles.*--allow-flagged"):
        tcup.pick(folder, tmp_path / "best", point=1, trainable="quiz:QUIZ")
    assert not (tmp_path / "best").exists()


def test_an_ablation_around_a_pick_has_its_settings_and_shares_its_stages(swept, toy, tmp_path):
    row = next(
        n for n, each in enumerate(tcup.pareto(swept)["front"], 1) if each["stage"] == "rl" and each["trial"]
    )
    picked = tcup.pick(swept, tmp_path / "best", point=row, **TOY)
    with pytest.raises(InputError, match="--trainable toy:TRAINABLE"):
        tcup.ablate(around=tmp_path / "best", out=tmp_path / "ablation")
    result = tcup.ablate(around=tmp_path / "best", out=tmp_path / "ablation", seeds=2, **TOY)
    assert result["baseline"] == "pick" and "rl.kl_weight=0.003" in [
        each["name"] for each in result["variants"]
    ]
    status, original = tcup.status(tmp_path / "ablation"), tcup.status(swept)["trials"][picked["trial"]]
    assert status["trials"][0]["stages"] == original["stages"]
    assert all(each["reused"] for each in status["stages"] if each["key"] in original["stages"])

    variants = {
        "other family": {"sl.latent": "categorical"},
        "same": {"rl.epochs": 4},
        "no RL": {"until": "sl"},
    }
    spec = tmp_path / "variants.yaml"
    spec.write_text(f"{toy.read_text()}variants: {variants}\n")
    table = tmp_path / "table.tex"
    tcup.ablate(
        spec,
        around=tmp_path / "best",
        out=tmp_path / "own",
        seeds=1,
        overrides=HERE,
        to=table,
        columns=["bleu"],
    )
    assert tcup.status(tmp_path / "own")["trials"][0]["stages"] == original["stages"]
    assert re.search(r"same & \$?\+0\.0+ & changed nothing", table.read_text())
    assert "success" not in table.read_text()


def test_a_figure_has_axis_names_groups_no_title_and_its_data_beside_it(swept, tmp_path):
    tcup.pareto(swept, to=tmp_path / "front.svg", by=["sl.latent", "rl.replay_fraction"])
    svg = ElementTree.parse(tmp_path / "front.svg").getroot()
    texts = " | ".join(" ".join(each.itertext()) for each in svg.findall(".//{*}text"))
    assert all(
        each in texts for each in ("Success (validation)", "BLEU (validation)", "gaussian", "demo scores")
    )
    assert "Fronts by" not in texts and svg.get("width") == "234pt"
    with (tmp_path / "front.svg.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {(row["x_axis"], row["y_axis"]) for row in rows} == {("BLEU (validation)", "Success (validation)")}
    solid = {(float(row["y"]), float(row["x"])) for row in rows if row["faint"] == "False"}
    assert solid >= {(p["metrics"]["success"], p["metrics"]["bleu"]) for p in tcup.pareto(swept)["front"]}
    with pytest.raises(InputError, match=r"did you mean 'sl\.latent'"):
        tcup.pareto(swept, to=tmp_path / "front.svg", by="sl.latnt")


def test_a_table_takes_columns_a_caption_and_a_label(swept, tmp_path):
    target = tmp_path / "front.tex"
    tcup.pareto(swept, to=target, columns=["sl.latent", "bleu"], caption="At 5% & more.", label="tab:a_b")
    text = target.read_text()
    assert all(
        part in text for part in (r"\caption{At 5\% \& more.}", r"\label{tab:a_b}", r"sl.latent & bleu \\")
    )
    with pytest.raises(InputError, match="did you mean 'bleu'"):
        tcup.pareto(swept, to=target, columns=["blue"])
    with pytest.raises(InputError, match="--label"):
        tcup.pareto(swept, to=target, label="a}\\input{b")


def test_a_column_of_scores_has_even_decimals_and_an_empty_one_is_left_out():
    rows = [
        {"a": 12.0, "b": Estimate(0.25, margin=0.00123), "note": ""},
        {"a": 0.5, "b": Estimate(0.0625, margin=1.5), "note": None},
    ]
    assert Table("", rows, "test", ["a", "b"]).cells().to_dict("list") == {
        "a": ["12.00", "0.50"],
        "b": ["0.250 ± 0.001", "0.062 ± 1.500"],
    }
