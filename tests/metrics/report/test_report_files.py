"""The page, figures and tables that a report writes."""

import csv
import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image

from metrics.errors import InputError
from metrics.report import image_figures, latex, style, uncertainty_figures, write_report
from metrics.report.estimates import Estimate
from metrics.report.study import load
from metrics.report.table import Column, Table

NAMES = ("<b>x</b>", "=1+1", "a_b%$", 'a,"b"', r"$\frac{$", "_螺丝")
FIGURES = """bubbles class_auroc confusion cost diversity dq dq_beta examples learning
mistakes_known mistakes_unknown nra reliability scores shift uncertainty""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def study_dir(tmp_path_factory, make_run):
    folder = tmp_path_factory.mktemp("study")
    common = {"classes": NAMES, "unknown": NAMES, "shifts": ["extra"], "flops": 2e6}
    tags = ("step", "validation/accuracy", "validation/negative_log_likelihood")
    common["history"] = {tag: [0.5, 1.0] for tag in tags}
    common["dataset"] = {"paper_protocol": True}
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
    single, new = json.loads((report / "summary.json").read_text())["configurations"]
    found = single["metrics"]["accuracy"]
    assert (found["mean"], found["error"], found["runs"]) == pytest.approx((mean, error, 2))
    error = np.hypot(error, found["image_error"])
    assert found["interval"][1] > mean + 1.959 * error
    assert float(row["Accuracy (%) s.e."]) == pytest.approx(100 * error)
    code = (report / "tables" / "performance.tex").read_text("utf-8")
    assert re.search(rf"{100 * mean:.2f}\S*\$\\pm\${100 * error:.2f}", code)
    assert f"{100 * mean:.2f}" in (report / "report.html").read_text("utf-8")
    assert new["cost"]["weighted"] == 2  # Evaluation 1x and parameters 3x, weighted equally.
    assert read_csv(report / "tables" / "cost.csv")[0]["MFLOPs"] == "2"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with booktabs")
def test_all_tables_and_panels_fit_a_two_column_article(report, tmp_path):
    folder = shutil.copytree(report, tmp_path / "copy")
    long = "BatchEnsemble M=8 (backbone=timm/resnet18.a1_in1k, base_learning_rate=0.0101508)"
    columns = [Column("Name"), *(Column("A long HEADING (%)", 4, 1, +1),) * 7, Column("Options")]
    rows = [[long, *[Estimate(-100 * i, 10, 2)] * 7, long * 2] for i in range(12)]
    parts = latex.tabulars(Table("", "", columns, rows), 3.15)
    for i, part in enumerate(parts):
        (folder / "tables" / f"long_{i}.tex").write_bytes(part)
    assert b"".join(parts).count(b"1,100.0000") == 7
    files = sorted(folder.glob("*/*.tex")) + sorted(folder.glob("*/*.pdf"))
    named = (report / "article.tex").read_text("utf-8")
    assert all(file.name in named for file in files if "long" not in file.name)
    for file in folder.glob("tables/*.tex"):  # pdfLaTeX has no Chinese.
        file.write_text(file.read_text("utf-8").replace("螺丝", ""))
    extra = "".join(
        rf"\begin{{table}}\input{{tables/long_{i}}}\end{{table}}" for i in range(len(parts))
    )
    (folder / "all.tex").write_text(named.replace(r"\end{document}", extra + r"\end{document}"))
    done = subprocess.run(["pdflatex", "-halt-on-error", "all"], cwd=folder, capture_output=True)
    assert done.returncode == 0 and not re.findall(b"Overfull.*|Float too large.*", done.stdout)


def test_a_panel_is_one_axes_at_a_columns_width_and_no_font_is_missed(study_dir, report, caplog):
    for file in (report / "figures").glob("*.pdf"):
        assert re.search(rb"MediaBox \[ 0 0 226.8 ", file.read_bytes())
    with style.figure_style(3.15):
        (figure,) = image_figures.mistakes(load([study_dir])[0], "unknown").panels.values()
        style.render(figure)
    assert min(text.get_size() for text in figure.findobj(Text)) >= 7 and not caplog.text


def test_data_sets_stand_side_by_side_under_the_users_names(tmp_path, make_run, sip17, unrendered):
    make_run(tmp_path / "bolts" / "single" / "seed_0", skill=9, flops=3e6)
    make_run(tmp_path / "beans" / "single" / "seed_0", skill=0, dataset={"fingerprint": "beef"})
    output, both = tmp_path / "report", (tmp_path / "bolts", tmp_path / "beans")
    flags = [f"--output_dir={output}", "--columns=accuracy,flops", "--rename=Single:One, M=1"]
    flags += ["--rename=Accuracy (%):Acc.", "--rename=beans:Coffee"]
    assert sip17("report", *both, *flags)[0] == 0
    (row,) = read_csv(output / "tables" / "main.csv")
    assert (row["Configuration"], row["bolts: Acc."], row["bolts: MFLOPs"]) == (
        "One, M=1",
        "100",
        "3",
    )
    assert float(row["Coffee: Acc."]) < 60
    links = re.findall(r'href="([^#]+?)"', (output / "report.html").read_text("utf-8"))
    assert len(links) == 2 and all((output / link).exists() for link in links)
    assert "did you mean 'Single'" in sip17("report", both[0], flags[0], "--rename=Singel:A")[2]
    assert sip17("report", both[0], flags[0])[0] == 0
    assert not list(output.glob("data_sets/**/*.*"))


def test_names_stay_text_in_the_page(report):
    page = (report / "report.html").read_text("utf-8")
    assert "<b>" not in page and "<i>$" not in page
    assert set(NAMES) <= {html.unescape(cell) for cell in re.findall("<td>(.*)</td>", page)}


def test_names_stay_text_in_csv(report):
    names = {row["Class"] for row in read_csv(report / "tables" / "classes.csv")}
    assert names == set(NAMES) - {"=1+1"} | {"'=1+1"}


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("a_b%$", r"a\_b\%\$"),
        ("<b>&", r"\textless{}b\textgreater{}\&"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("[1]--\n2", "{[}1{]}-{}- 2"),
    ],
)
def test_names_stay_text_in_latex(name, code):
    (file,) = latex.tabulars(Table("", name, [Column("Class")], [[name]]), 3.15)
    assert file.decode().splitlines()[5:8] == [r"\midrule", rf"{code} \\", r"\bottomrule"]


def test_names_stay_text_in_figures(study_dir):
    (study,) = load([study_dir])
    with style.figure_style(3.15):
        charts = image_figures.confusion(study), uncertainty_figures.nra(study)
        figures = charts[0].panels["1"], charts[1].panels["share"]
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
    (study,) = load([study_dir])
    by_threshold, by_share = (f.axes[0] for f in uncertainty_figures.nra(study).panels.values())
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
    assert "theirs has accuracy 100.00 ± 50.00% and NLL 0.127" in page.read_text("utf-8")
    pictures = {path.stem for path in (output / "figures").iterdir()}
    assert pictures == {"confusion", "mine", "nra", "nra_share", "reliability"} | {
        "uncertainty",
        "uncertainty_aleatoric",
    }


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
