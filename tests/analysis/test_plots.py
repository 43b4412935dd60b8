import io
import re
import resource
from xml.etree import ElementTree

import pytest
from PIL import Image

import tcup
from tcup.analysis import charts
from tcup.analysis.plots import comparison_figures, front_figure, heat_maps, hypervolume_history
from tcup.analysis.results import SweepResults, open_sweeps
from tcup.analysis.trial_plots import curve_figures, importances
from tcup.storage.sweep import SweepStorage

GRID = {"replay_fraction": {"choice": [0, 0.5]}, "kl_weight": {"choice": [0, 0.1]}}


def rows(panel):
    return panel.data["values"]


def texts(figure):
    svg = ElementTree.fromstring(charts.picture(figure, "svg"))
    return [" ".join(each.itertext()) for each in svg.findall(".//{*}text")]


def drawn_front(folder, published=None, **options):
    front = tcup.pareto(folder, **options)["front"]
    return front_figure(SweepResults(open_sweeps(folder)), front, published or {})


def successes(panel):
    groups = {}
    for row in rows(panel):
        groups.setdefault(row["group"], set()).add(row["y"])
    return groups


def test_what_violates_a_constraint_is_not_drawn_as_the_front(front):
    folder = front([(99, 2), (95, 8), (90, 16), (80, 18), (60, 17)], floors={"bleu": 10})
    groups = successes(drawn_front(folder).panels[-1])
    assert (groups["front"], groups["misses a floor"]) == ({90, 80, 50}, {99, 95})


def test_what_the_audit_flags_is_not_drawn_as_the_front(front):
    folder = front()
    groups = successes(drawn_front(folder, evaluate=True, trainable="quiz:QUIZ").panels[-1])
    assert (groups["front"], groups["flagged"]) == ({90, 80, 50}, {99})
    assert groups["knee"] == {
        each["metrics"]["success"] for each in tcup.pareto(folder)["front"] if each["knee"]
    }


def test_a_sweep_that_misses_its_floors_has_no_front_to_draw(front):
    figure = drawn_front(front(floors={"bleu": 30}))
    assert successes(figure.panels[0]).keys() == {"misses a floor"}
    assert figure.title.startswith("No feasible checkpoint")
    assert "front" not in texts(figure)


def test_far_systems_do_not_squeeze_the_front(front):
    published = {"near": {"success": 51, "bleu": 19.2}, "far": {"success": 95, "bleu": 10}}
    close_up, whole = drawn_front(front([(52, 19.5), (54, 19), (10, 2)]), published).panels
    labels = [[row["label"] for row in rows(each) if "label" in row] for each in (close_up, whole)]
    assert labels == [["near"], ["near", "far"]]
    assert {row["y"] for row in rows(close_up)} == {50, 51, 52, 54}


@pytest.mark.parametrize(
    ("floors", "volumes"), [({}, [1000, 1300, 1350, 1350]), ({"bleu": 8}, [600, 660, 660, 660])]
)
def test_hypervolume_grows_by_each_feasible_rectangle(front, floors, volumes):
    history = hypervolume_history(
        SweepResults(open_sweeps(front([(80, 10), (90, 5), (40, 15)], floors=floors)))
    )
    assert [volume for _, volume in history] == volumes


def test_curves_are_means_by_replay_fraction(trained):
    rl = GRID | {"script": [[70, 18], [75, 16]], "resamples": False}
    state = SweepStorage.open(trained({"sampler": "grid", "sl": {"resamples": False}, "rl": rl})).read()

    def means(by, panel):
        [figure] = curve_figures(state, by)
        found = {}
        for row in rows(figure.panels[panel]):
            if "curve" not in row:
                found.setdefault(row["group"], []).append(row["y"])
        return found

    assert means(None, 0) == {"0": [50, 70, 75], "0.5": [50, 80, 85]}
    assert means(None, 1)["0"] == [20, 18.5, 16.5]
    assert means("rl.kl_weight", 1) == {"0": [20, 18, 16], "0.1": [20, 19, 17]}


def test_importance_finds_the_parameter_that_matters():
    params = [
        {"rate": 10.0 ** -(n % 11), "noise": n * 7 % 5, "kind": "abc"[n % 3], "fixed": 1}
        | ({"size": n % 4} if n % 3 else {})
        for n in range(60)
    ]
    results = [(each, {"slow": each["rate"] < 1e-8, "first": each["kind"] == "a"}) for each in params]
    for metric, cause in {"slow": "rate", "first": "kind"}.items():
        shares = importances(results, metric)
        assert shares.keys() == {"rate", "noise", "kind", "size"}
        assert shares[cause] > 0.9


def test_a_grid_has_a_map_for_each_metric_and_other_setting():
    grid = [
        ({"few": few, "many": many, "kind": kind}, {"sum": many + seed, "few": few, "absent": None})
        for kind in "ab"
        for many in (20, 0, 10)
        for few in (0.10001, 0.1)
        for seed in (0, 2)
    ]
    [figure] = heat_maps(grid, ["sum", "few", "absent"], "")
    assert [panel.title for panel in figure.panels] == [
        f"{m}, kind={k}" for k in "ab" for m in ("Sum", "Few")
    ]
    cells = {(row["x"], row["y"]): float(row["text"]) for row in rows(figure.panels[0])}
    assert cells == {(str(x), y): x + 1 for x in (0, 10, 20) for y in ("0.1", "0.10001")}
    assert "0 10 20 many 0.1 0.10001 few" in " ".join(texts(figure))


def ablation(names, metric="success", **result):
    interval = {metric: {"mean": 2.0, "low": 1.0, "high": 3.0}}
    variants = [
        {"name": name, "seeds": [0, 1, 2], "metrics": interval, "difference": interval if index else None}
        | {"flagged": name == "babbler"}
        for index, name in enumerate(names)
    ]
    described = {"data_share": 1, "split": "validation", "demo": False, "grid": False, "baseline": names[0]}
    return comparison_figures(described | {"variants": variants, "objectives": {metric: "max"}} | result)


def test_titles_mark_demo_data_and_a_share_of_the_data():
    assert ablation(["a"])[0].title == "Variants (validation)"
    for figure in ablation(["a", "b"], demo=True, data_share=0.1):
        assert "demo scores" in figure.title and "10%" in figure.title


def test_a_variant_with_a_flagged_seed_is_marked():
    for figure in ablation(["a", "babbler"]):
        assert rows(figure.panels[0])[-1]["name"] == "babbler (flagged)"


NAMES = ["</script><b>", "50%", "a.b[0]", 'it\'s "x" \\', "constructor", "__proto__", "$x^$ ${y}", "模型"]


def test_names_stay_text():
    names = [*NAMES, "bell\a \ud800", "a name that is too long for one line, the first", "1", "1.0"]
    shown = [re.sub("[\a\ud800]", "\N{REPLACEMENT CHARACTER}", name) for name in names]
    title = " ".join(NAMES)
    points = [{"x": n, "y": n, "group": name, "details": name} for n, name in enumerate(names)]
    panels = [
        ablation(names, title, split="")[0].panels[0],
        charts.scatter(points, dict.fromkeys(names, charts.Marker("red", 9)), title, title),
        charts.lines(points, title, title),
    ]
    for panel in panels:
        assert {*shown, title} <= set(texts(charts.Figure("", "", [panel])))


@pytest.mark.parametrize("name", ["short", "a name that is too long for one line, " * 2])
def test_a_pdf_is_as_wide_as_a_column_and_has_no_type_3_font(name):
    content = charts.picture(ablation(["full", name])[0], "pdf")
    assert re.search(rb"/MediaBox \[ ?0 0 234 ", content)
    assert b"/FontFile" in content and b"/Type3" not in content


def test_a_limit_on_addresses_stops_a_drawing_and_not_the_process(monkeypatch, front, tmp_path):
    folder = front()
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (16 * 2**30, resource.RLIM_INFINITY))
    with pytest.raises(tcup.TcupError, match="ulimit -v"):
        charts.picture(ablation(["a"])[0], "png")
    with pytest.raises(tcup.TcupError, match="ulimit -v"):
        tcup.report(folder, tmp_path / "report.html")


def test_a_png_shows_its_bars():
    image = Image.open(io.BytesIO(charts.picture(ablation(["a", "b"])[0], "png"))).convert("RGB")
    counts = {colour: count for count, colour in image.getcolors(2**24)}
    assert counts[0x56, 0xB4, 0xE9] > image.width * image.height / 10
