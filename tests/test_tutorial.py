"""Runs the tutorial's commands in order. Only its sweep is made smaller."""

import re
import shlex
import subprocess
from pathlib import Path
from shutil import which

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"
SMALLER = [
    "--trials=4",
    "--set=resources.launcher=local",
    "--set=data.demo_dialogues=500",
    "--set=rl.epochs=2",
    "--set=sl.latent={one_of: {gaussian: {size: 16}}}",
]


def test_it_goes_from_a_sweep_to_a_figure_a_table_and_an_ablation(invoke, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [
        shlex.split(each) for each in re.findall(r"^\$ tcup (.*)", TUTORIAL.read_text("utf-8"), re.MULTILINE)
    ]
    for words in commands:
        done = invoke(*words, *(SMALLER if words[0] == "sweep" else []))
        assert done.exit_code == 0, (words, done.stderr)
    assert Path("front.pdf").read_bytes().startswith(b"%PDF")
    assert r"\label{tab:front}" in Path("front.tex").read_text()
    assert "until sl" in Path("sweeps/around/ablation.md").read_text()
    if which("pdflatex"):
        body = r"\includegraphics{front.pdf}\input{front.tex}\input{sweeps/around/ablation.tex}"
        Path("paper.tex").write_text(
            rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
        )
        assert subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True).returncode == 0
