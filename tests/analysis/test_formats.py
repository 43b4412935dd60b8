import shutil
import string
import subprocess

import pytest

import tcup
from tcup.analysis.formats import Estimate, Table, escaped, to_csv, to_html, to_latex, to_markdown
from tcup.cli.tables import print_table

AWKWARD = [
    "[first] 100% & $5_a #1 {b}",
    r"*\input{nowhere} ~^ <a|b>",
    '(x) "q" `r` --flag',
    "café β=0.1 模型 🙂\x00\n\nend",
]


def test_markdown_cells_stay_text():
    table = Table("<b>", [{"kl_weight": "a|b\n<i>_c_</i>", "bleu": 1}], "test", ["bleu"])
    assert to_markdown([table]).splitlines()[::2] == [
        r"\<b\>",
        "| kl_weight | bleu (test) |",
        r"| a\|b \<i\>\_c\_\</i\> | 1 |",
    ]


def test_latex_has_the_split_over_its_scores_and_real_minus_signs():
    text = to_latex([Table("A_B", [{"name": "no-kl", "a": "-1.50 ± 0.20", "b": "2e-05"}], "test", "ab")])
    assert r"\caption{A\_B.}" in text and r"\begin{tabular}{lrr}" in text
    assert " & \\multicolumn{2}{c}{test} \\\\\n\\cmidrule(lr){2-3}\n" in text
    assert r"no-kl & $-$1.50 $\pm$ 0.20 & 2e-05 \\" in text


def test_every_form_rounds_alike_and_csv_not_at_all(capsys):
    row = {"trial": 1234, "a": 81.256, "b": 0.012345, "c": Estimate(5.0, 1.234, 9.0), "d": None}
    table = Table("title", [row, {"trial": 5, "d": "<b>\udcff"}])
    print_table(table)
    for text in (capsys.readouterr().out, to_html(table), to_latex([table]), to_markdown([table])):
        assert all(
            part in text.replace("\\", "") for part in ("1234", "81.26", "0.0123", "5.00 [1.23, 9.00]")
        )
        assert text.encode() and "81.256" not in text and "1234.0" not in text
    assert "<b>" not in to_html(table)
    assert to_csv(table).splitlines()[1].startswith("1234,81.256,0.012345,")


def test_text_beyond_ascii():
    assert escaped("cafe\u0301 β 模") == r"caf\'{e} $\beta$ [U+6A21]"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex (Debian: texlive-latex-recommended)")
def test_every_latex_file_compiles(trained, tmp_path):
    variants = {
        name: {"rl.note": name, "rl.replay_fraction": n / 4, "rl.kl_weight": -n / 10}
        for n, name in enumerate(AWKWARD)
    }
    spec = {"trainable": "quiz:QUIZ", "seeds": 2, "tracking": False, "variants": variants}
    spec |= {"sl": {"resamples": False}, "rl": {"resamples": False}}
    folder = trained(spec)
    tcup.ablate(spec, out=folder)
    front = tcup.pareto(folder, to=tmp_path / "front.tex")["front"]
    tcup.compare([each["checkpoint"] for each in front], to=tmp_path / "compare.tex", trainable="quiz:QUIZ")
    characters = [*string.printable, *map(chr, range(0x80, 0x500)), *map(chr, range(0x2000, 0x2270))]
    rows = [{"text": "".join(characters[n : n + 4]), "n": n} for n in range(0, len(characters), 4)]
    (tmp_path / "long.tex").write_text(to_latex([Table(string.punctuation, rows)]))
    inputs = "".join(rf"\input{{{name}}}" for name in ("sweep/ablation", "front", "compare", "long"))
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert "Missing character" not in log and "Float too large" not in log
