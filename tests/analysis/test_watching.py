"""The watched report and MLflow's pages, in a browser, while a sweep runs."""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

import tcup

MARKUP = "<script>alert(1)</script> 50% =1+1"


@contextmanager
def serving(*arguments, **environment):
    command = [sys.executable, "-m", "tcup", *map(str, arguments)]
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment, start_new_session=True
    )
    try:
        yield process.stdout.readline().strip()
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


class Gate:
    """Holds a sweep, which is then still running, before each of some numbers of trials."""

    def __init__(self, *counts):
        self.counts, self.reached, self.opened = list(counts), threading.Semaphore(0), threading.Semaphore(0)

    def update(self, state, changed):
        if (
            self.counts
            and sum(state.status(trial) == "complete" for trial in state.trials.values()) >= self.counts[0]
        ):
            self.counts.pop(0)
            self.reached.release()
            self.opened.acquire()

    def close(self, state):
        pass


def test_both_pages_follow_a_sweep_and_the_command_of_a_chosen_point_exports_it(
    toy, tmp_path, browser_page, tcup_cli
):
    page, out, gate, problems = browser_page, tmp_path / "my sweep", Gate(2, 7), []
    spec = {
        "trainable": "quiz:QUIZ",
        "trials": 9,
        "sampler": "random",
        "resources": {"launcher": "local", "pack": 1},
    }
    spec["rl"] = {
        "note": {"choice": [MARKUP]},
        "script": [[70, 18], [75, 16]],
        "replay_fraction": {"uniform": [0, 0.5]},
        "kl_weight": {"uniform": [0, 0.1]},
    }
    sweep = threading.Thread(target=lambda: tcup.run_sweep(spec, out=out, listeners=[gate]), daemon=True)
    sweep.start()
    assert gate.reached.acquire(timeout=300)
    page.set_viewport_size({"width": 1280, "height": 900})
    page.set_default_timeout(180_000)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: problems.append(dialog.message))
    path = {"PYTHONPATH": os.pathsep.join([str(toy.parent), str(toy.parents[1] / "analysis")])}
    with (
        serving("report", out, "--watch", "--trainable", "quiz:QUIZ", **path) as watched,
        serving("ui", out, "--port", 0) as link,
    ):
        page.goto(watched)
        page.get_by_text("2 of 9 trials finished").wait_for()
        gate.opened.release()
        assert gate.reached.acquire(timeout=300)
        page.get_by_text("7 of 9 trials finished. It is running, with about").wait_for()
        page.locator("figure[data-name=settings] .role-mark path").first.wait_for(state="attached")
        page.locator("figure[data-name=front] .role-mark path[fill='#0072b2']").last.click(force=True)
        chosen = page.locator(".point[open]")
        chosen.get_by_text("The audit raises no flag.").wait_for()
        assert MARKUP in chosen.locator("td").all_text_contents() and chosen.locator(".dialogue").count()
        summary, command = chosen.locator("summary").first.inner_text(), chosen.locator("pre").inner_text()
        if shots := os.environ.get("TCUP_SCREENSHOTS"):
            page.screenshot(path=f"{shots}/watched.png", full_page=True)
        done = tcup_cli(*shlex.split(command)[1:], "--json", cwd=tmp_path, env=os.environ | path)
        picked = json.loads(done.stdout)
        assert f"Trial {picked['trial']}, {picked['stage']} step {picked['step']}:" in summary
        assert problems == []
        with urlopen(f"{watched}report.html") as saved:
            assert b"const live = false" in saved.read()
        with pytest.raises(HTTPError, match="403") as refusal:
            urlopen(Request(watched, headers={"Host": "other.example"}))
        refusal.value.close()

        origin = link.partition("/#")[0]
        page.route(lambda url: not url.startswith(origin), lambda route: route.abort())
        page.goto(link)
        page.get_by_text("trial 1", exact=True).wait_for()
        assert page.get_by_text("trial 8", exact=True).count() == 0
        gate.opened.release()
        sweep.join()
        # The second visit does without the assistant that MLflow opens, which takes the room of two columns.
        page.evaluate("for (const k in localStorage) if (k.includes('panelOpen')) localStorage.removeItem(k)")
        page.goto("about:blank")
        page.goto(link)
        page.get_by_text("trial 8", exact=True).wait_for()
        page.get_by_role("columnheader").filter(has_text="validation/success").first.wait_for()
        if shots:
            page.wait_for_timeout(2000)
            page.screenshot(path=f"{shots}/mlflow.png")
