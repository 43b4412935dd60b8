import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

import tcup
from tcup.analysis.figures.front import front_figure, hypervolume_history
from tcup.analysis.figures.trials import curve_figures, importances
from tcup.analysis.results import SweepResults
from tcup.storage.sweep import SweepStorage

PLAIN = {"trainable": "quiz:QUIZ", "tracking": False, "sl": {"resamples": False}}
RL = {"script": [[70, 18], [75, 16]], "resamples": False}
GRID = {"replay_fraction": {"choice": [0, 0.5]}, "kl_weight": {"choice": [0, 0.1]}}
SEARCH = PLAIN | {"sampler": "grid", "rl": RL | GRID | {"resamples": True}}


def test_the_report_draws_offline_and_saves_its_figures(trained, quiz, browser_page, tmp_path):
    variants = {
        "full": {},
        quiz.MARKUP: {"rl.note": quiz.MARKUP, "rl.kl_weight": 0.3},
        "broken": {"rl.fails": True},
    }
    ablation = PLAIN | {"seeds": 2, "rl": RL | {"luck": 4}, "variants": variants}
    tcup.ablate(ablation, out=trained(ablation, "ablation"))
    result = tcup.report(
        [trained(SEARCH), tmp_path / "ablation"], tmp_path / "report.html", trainable="quiz:QUIZ"
    )
    assert result["figures"] == [
        *(
            f"sweep-{name}"
            for name in [
                "front",
                "hypervolume",
                "importance",
                "sensitivity",
                "curves",
                "latents-domain",
                "latents-action",
            ]
        ),
        *(f"ablation-{name}" for name in ["front", "ablation", "differences", "curves"]),
    ]

    page, problems, requests = browser_page, [], []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on(
        "request", lambda request: request.url.startswith(("data:", "blob:")) or requests.append(request.url)
    )
    address = Path(result["report"]).as_uri()
    page.goto(address)
    for name in result["figures"]:
        page.locator(f"figure[data-name={name!r}]").locator(".point, .js-line, .hm image").first.wait_for(
            state="attached"
        )
    front = page.locator("figure").first
    assert front.locator(".textpoint").all_text_contents() == ["Earlier <system>"]
    assert quiz.MARKUP in page.locator(".legendtext").all_text_contents()
    assert quiz.MARKUP in page.locator("details td").all_text_contents()
    assert page.locator("section img, section a").count() == 0
    assert page.title() == "sweep on quiz <corpus>"

    saved = {}
    for kind in ("SVG", "PNG"):
        with page.expect_download() as download:
            front.get_by_role("button", name=f"Save {kind}").click()
        saved[download.value.suggested_filename] = Path(download.value.path()).read_bytes()
    assert "Earlier <system>" in ElementTree.fromstring(saved["sweep-front.svg"]).itertext()
    assert saved["sweep-front.png"].startswith(b"\x89PNG")
    assert (problems, requests) == ([], [address])


def test_without_the_trainable_it_says_what_is_left_out(front, quiz, invoke, tmp_path):
    done = invoke("report", front(), "--to", tmp_path / "report.html", "--figures", tmp_path / "figures")
    assert done.exit_code == 0, done.stderr
    assert "--trainable quiz:QUIZ" in done.stderr
    assert "--trainable quiz:QUIZ" in (tmp_path / "report.html").read_text()
    assert sorted(os.listdir(tmp_path / "figures")) == [
        f"{name}.{kind}" for name in ("curves", "front") for kind in ("pdf", "png", "svg")
    ]


@pytest.mark.parametrize(
    ("spec", "figures"),
    [
        ({"trainable": "quiz:Bare"}, ["front", "hypervolume", "curves"]),
        ({"trainable": "quiz:Bare", "objectives": {"bleu": "min"}}, ["front", "hypervolume", "curves"]),
        (
            {"trainable": "quiz:Bare", "objectives": dict.fromkeys(["success", "bleu", "combined"], "max")},
            ["front", "hypervolume", "curves"],
        ),
        ({"trainable": "quiz:QUIZ", "sl": {"fails": True}}, []),
    ],
)
def test_sweeps_with_little_to_show(trained, tmp_path, spec, figures):
    folder = trained(PLAIN | {"trials": 1, "rl": RL} | spec)
    result = tcup.report(folder, tmp_path / "report.html", trainable=spec["trainable"])
    assert (result["figures"], result["notes"]) == (figures, [])


def test_curves_are_means_by_replay_fraction(trained, tmp_path):
    folder = trained(SEARCH)
    state = SweepStorage.open(folder).read()

    def means(by, panel):
        [figure] = curve_figures(state, by)
        return {each.name: each.y for each in figure.panels[panel].series if each.style == "line"}

    assert means(None, 0) == {"0": [50, 70, 75], "0.5": [50, 80, 85]}
    assert means(None, 1)["0"] == [20, 18.5, 16.5]
    assert means("rl.kl_weight", 1) == {"0": [20, 18, 16], "0.1": [20, 19, 17]}
    with pytest.raises(tcup.InputError, match=r"did you mean 'rl\.kl_weight'"):
        tcup.report(folder, tmp_path / "report.html", by="rl.klweight")


def test_hypervolume_grows_by_each_new_rectangle(front):
    history = hypervolume_history(SweepResults.open(front([(80, 10), (90, 5), (40, 15)])))
    assert [volume for _, volume in history] == [1000, 1300, 1350]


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


def test_far_systems_do_not_squeeze_the_front(front):
    folder = front([(52, 19.5), (54, 19), (10, 2)])
    pool, points = SweepResults.open(folder), tcup.pareto(folder)["front"]
    published = {"near": {"success": 51, "bleu": 19.2}, "far": {"success": 95, "bleu": 10}}
    close_up, whole = front_figure(pool, points, published).panels
    assert [each.series[-1].labels for each in (close_up, whole)] == [["near"], ["near", "far"]]
    assert {y for series in close_up.series for y in series.y} == {50, 51, 52, 54}


def test_a_pdf_is_as_wide_as_a_column_and_has_no_type_3_font(front, tmp_path):
    tcup.pareto(front(), to=tmp_path / "front.pdf")
    content = (tmp_path / "front.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 234 " in content and b"/Type3" not in content
