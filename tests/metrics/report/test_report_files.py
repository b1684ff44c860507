"""The page, figures and tables that a report writes."""

import csv
import html
import json
import re

import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image

from metrics.errors import InputError
from metrics.report import image_figures, style, uncertainty_figures, write_report
from metrics.report.study import Estimate, load
from metrics.report.table import Column, Table

NAMES = ("<b>x</b>", "=1+1", "a_b%$", 'a,"b"', r"$\frac{$", "_螺丝")
FIGURES = """bubbles class_auroc confusion cost diversity dq dq_beta examples learning
mistakes_known mistakes_unknown nra reliability scores shift uncertainty""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def study_dir(tmp_path_factory, make_run):
    folder = tmp_path_factory.mktemp("study")
    common = {"classes": NAMES, "unknown": NAMES, "shifts": ["blur_1", "extra"]}
    tags = ("step", "validation/accuracy", "validation/negative_log_likelihood")
    common["history"] = {tag: [0.5, 1.0] for tag in tags}
    for seed in range(2):
        make_run(folder / "single" / f"seed_{seed}", seed=seed, **common)
        make_run(folder / "new" / f"seed_{seed}", "_<i>$y$", 2, seed, parameters=300, **common)
    return folder


@pytest.fixture(scope="module")
def report(study_dir):
    return write_report([study_dir], study_dir / "report", cost_weights=(0, 1, 1)).parent


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_figure_is_in_the_page_and_in_two_files(report):
    page = (report / "report.html").read_text("utf-8")
    assert sorted(re.findall(r'id="figure-(\w+)"', page)) == FIGURES
    for name in FIGURES:
        with Image.open(report / "figures" / f"{name}.png") as image:
            assert np.asarray(image.convert("L")).std() > 5
        assert (report / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_the_page_needs_no_other_file_and_says_what_its_numbers_mean(report, study_dir):
    page = (report / "report.html").read_text("utf-8")
    assert set(re.findall(r'(?:src|href)="(#|data:|.)', page)) == {"#", "data:"}
    assert "<script" not in page and str(study_dir) not in page
    assert "unknown part is the positive class" in page and "standard error over seeds" in page


def test_page_tables_and_summary_give_the_accuracy_of_the_runs(report, study_dir):
    records = [json.loads(path.read_text()) for path in study_dir.glob("single/*/run.json")]
    first, second = (record["metrics"]["accuracy"] for record in records)
    mean, error = (first + second) / 2, abs(first - second) / 2
    row = read_csv(report / "tables" / "performance.csv")[0]
    assert float(row["Accuracy (%)"]) == pytest.approx(100 * mean)
    assert float(row["Accuracy (%) s.e."]) == pytest.approx(100 * error)
    latex = (report / "tables" / "performance.tex").read_text("utf-8")
    assert rf"{100 * mean:.2f} $\pm$ {100 * error:.2f}" in latex
    assert f"{100 * mean:.2f}" in (report / "report.html").read_text("utf-8")
    single, new = json.loads((report / "summary.json").read_text())["configurations"]
    assert single["metrics"]["accuracy"] == pytest.approx({"mean": mean, "error": error, "runs": 2})
    assert new["cost"]["weighted"] == 2  # Evaluation 1x and parameters 3x, weighted equally.


def test_names_stay_text_in_the_page(report):
    page = (report / "report.html").read_text("utf-8")
    assert "<b>" not in page and "<i>$" not in page
    assert set(NAMES) <= {html.unescape(cell) for cell in re.findall("<td>(.*)</td>", page)}


def test_names_stay_text_in_csv(report):
    names = {row["Class"] for row in read_csv(report / "tables" / "classes.csv")}
    assert names == set(NAMES) - {"=1+1"} | {"'=1+1"}


@pytest.mark.parametrize(
    ("name", "latex"),
    [
        ("a_b%$", r"a\_b\%\$"),
        ("<b>&", r"\textless{}b\textgreater{}\&"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("[1]--\n2", "{[}1{]}-{}- 2"),
    ],
)
def test_names_stay_text_in_latex(name, latex):
    lines = Table("", name, [Column("Class")], [[name]]).latex().decode().splitlines()
    assert lines[4:7] == [r"\midrule", rf"{latex} \\", r"\bottomrule"]


def test_names_stay_text_in_figures(study_dir):
    study = load([study_dir])
    with style.figure_style():
        figures = image_figures.confusion(study).figure, uncertainty_figures.nra(study).figure
        matrix, legend = figures[0].findobj(Text), figures[1].legends[0].get_texts()
    assert set(NAMES) <= {text.get_text() for text in matrix}
    assert [text.get_text().strip() for text in legend] == [
        "Single",
        "_<i>$y$ M=2",
        "Oracle",
        "Random",
    ]
    assert not any(text.get_parse_math() for text in matrix + legend)


def test_the_nra_curve_starts_with_unknown_parts_counted_as_wrong(study_dir):
    study = load([study_dir])
    by_threshold, by_share = uncertainty_figures.nra(study).figure.axes
    start = 100 * study.groups[0]["accuracy"].mean / 2  # Half of the images are unknown.
    assert by_threshold.lines[0].get_ydata()[-1] == pytest.approx(start)
    assert by_share.lines[0].get_ydata()[0] == pytest.approx(start)


def test_the_best_of_a_column_is_marked_as_displayed():
    rows = [[Estimate(0.501)], [Estimate(0.502)], [Estimate(0.9)], [None]]
    shown = Table("", "", [Column("NLL", 2, better=-1)], rows).shown()
    assert shown == [[("0.50", True)], [("0.50", True)], [("0.90", False)], [("–", False)]]


def test_a_rerun_replaces_the_report_and_keeps_what_the_user_added(tmp_path, make_run, unrendered):
    output = tmp_path / "report"
    write_report(make_run(tmp_path / "run", "deep", 2, unknown=()), output)
    assert (output / "figures" / "diversity.pdf").exists()
    assert not (output / "tables" / "unknown_parts.csv").exists()
    (output / "figures" / "mine.png").touch()

    np.savez(tmp_path / "theirs.npz", logits=[[2.0, 0.0]], labels=[0])
    page = write_report([str(tmp_path / "theirs.npz")], str(output))
    assert "theirs has accuracy 100.00% and NLL 0.127" in page.read_text("utf-8")
    pictures = {path.stem for path in (output / "figures").iterdir()}
    assert pictures == {"confusion", "mine", "nra", "reliability", "uncertainty"}


def test_someone_elses_folder_is_refused_untouched(tmp_path, study_dir):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match=r"such as report\.html; use a new or empty"):
        write_report([study_dir], tmp_path)
    with pytest.raises(InputError, match=r"report\.html is a file"):
        write_report([study_dir], tmp_path / "report.html" / "below")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_damaged_run_is_named_and_nothing_is_written(tmp_path, make_run):
    path = make_run(tmp_path / "run") / "predictions" / "ood.npz"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=r"ood\.npz is missing or damaged"):
        write_report([tmp_path / "run"], tmp_path / "report")
    assert not (tmp_path / "report").exists()
