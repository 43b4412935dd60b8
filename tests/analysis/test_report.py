import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

import tcup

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
                "settings",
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
        marks = page.locator(f"figure[data-name={name!r}] .role-mark path")
        marks.first.wait_for(state="attached")
    front = page.locator("figure").first
    assert front.locator(".role-mark text").all_text_contents() == ["Earlier <system>"]
    legends = page.locator(".role-legend-label text").all_text_contents()
    assert quiz.MARKUP.replace(" ", "") in [text.replace(" ", "") for text in legends]
    tooltip = page.locator("#vg-tooltip-element")
    front.locator(".role-mark path[fill='#0072b2']").last.hover(force=True)
    assert "rl.replay_fraction=0.5" in tooltip.inner_text()
    page.locator("figure[data-name='ablation-ablation'] .mark-rect path").nth(1).hover(force=True)
    assert quiz.MARKUP in tooltip.inner_text()
    assert quiz.MARKUP in page.locator("details td").all_text_contents()
    assert page.locator("body img, section a").count() == 0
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
        f"{name}.{kind}" for name in ("curves", "front") for kind in ("csv", "pdf", "png", "svg")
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


def test_a_flagged_knee_gives_way_to_the_one_that_pick_takes(front, tmp_path):
    folder = front([(99, 4.9), (99.5, 0), (55, 6)])
    assert [each["metrics"]["success"] for each in tcup.pareto(folder)["front"] if each["knee"]] == [99]
    tcup.report(folder, tmp_path / "report.html", trainable="quiz:QUIZ")
    page, picked = (
        (tmp_path / "report.html").read_text(),
        tcup.pick(folder, tmp_path / "best", trainable="quiz:QUIZ"),
    )
    assert f"Trial 0, {picked['stage']} step {picked['step']}." in page
    assert "The audit raises no flag." in page and "It babbles." in page


def test_an_unknown_grouping_is_refused(front, tmp_path):
    with pytest.raises(tcup.InputError, match=r"did you mean 'rl\.kl_weight'"):
        tcup.report(front(), tmp_path / "report.html", by="rl.klweight")


def test_mlflow_hears_of_a_knee_that_the_report_finds_flagged(tmp_path):
    import mlflow

    spec = PLAIN | {"seeds": 1, "tracking": True, "resources": {"launcher": "local"}}
    rl = {"script": [[99, 2]], "resamples": False}  # It babbles.
    status = tcup.run_sweep(spec | {"rl": rl, "objectives": {"success": "max"}}, out=tmp_path / "sweep")
    client = mlflow.MlflowClient(status["tracking_uri"])

    def flagged():
        experiment = client.get_experiment_by_name("sweep").experiment_id
        return len(client.search_runs([experiment], "tags.flagged = 'true'"))

    assert flagged() == 0
    tcup.report(tmp_path / "sweep", tmp_path / "report.html", trainable="quiz:QUIZ")
    assert flagged() == 1
