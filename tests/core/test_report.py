import csv
import io
import json
import shutil
import statistics
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import gentk as api
from runs import write_images

pytestmark = pytest.mark.xdist_group("report")
HTML_PAYLOAD = "<img src=x onerror=alert(1)>&amp;"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two seeds, another method under a formula's name, and a run scored on fewer rows."""
    directory = tmp_path_factory.mktemp("report")
    settings = {"a": {}, "b": {"seed": 1}, "=c": {"method": "regress"}, "d": {"penalty": 3}}
    errors = {}
    for name, overrides in settings.items():
        model = api.train("toy", out=directory / name, **overrides).load()
        errors[directory / name] = model.evaluate(
            metric="error", n=4 if name == "d" else 16
        ).metrics["error"]
    return errors


@pytest.fixture
def open_page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def load_page(path, **page_options):
            page, requested_urls = browser.new_page(offline=True, **page_options), []
            page.on("request", lambda request: requested_urls.append(request.url))
            page.goto(address := Path(path).absolute().as_uri())
            assert all(
                url.startswith(("data:", address.rpartition("/")[0])) for url in requested_urls
            )
            return page

        yield load_page


@pytest.mark.slow
def test_csv_pools_seeds_and_separates_protocols(runs, run_ok):
    pooled, other, fewer = csv.DictReader(io.StringIO(run_ok("report", *runs, "--csv").stdout))
    a, b, c, d = runs.values()
    assert float(pooled["error (protocol 1)"]) == pytest.approx((a + b) / 2)
    assert float(pooled["error_deviation (protocol 1)"]) == pytest.approx(statistics.stdev([a, b]))
    assert (other["runs"], other["method"], float(other["error (protocol 1)"])) == (
        "'=c",
        "regress",
        c,
    )
    assert (fewer["error (protocol 1)"], float(fewer["error (protocol 2)"])) == ("", d)
    assert "size" not in pooled
    assert not list(Path().iterdir())


def test_markdown_and_latex_tables_show_the_pooled_values(runs, run_ok, run_failing):
    paths, (a, b, c, _) = list(runs)[:3], runs.values()
    deviation = float(f"{statistics.stdev([a, b]):.2g}")
    pooled = f"{(a + b) / 2:.3g} ± {deviation:g}"
    markdown = run_ok("report", *paths, "--markdown").stdout
    assert markdown == api.format_table(*paths)
    assert markdown.splitlines()[:5] == [
        "| configuration | seeds | error ↓ |",
        "|---|--:|--:|",
        f"| method=gan | 2 | {pooled} † |",
        f"| method=regress | 1 | **{c:.3g} †** |",
        "| baseline |  | 1 |",
    ]
    latex = run_ok("report", *paths, "--latex").stdout
    assert rf"method=regress & 1 & \textbf{{{c:.3g} $\dagger$}} \\" in latex
    assert run_ok("report", *runs, "--latex").stdout.count(r"\begin{tabular}{lrr}") == 2
    assert "only one of" in run_failing("report", *paths, "--latex", "--csv")


def test_tables_escape_user_text(runs):
    run = shutil.copytree(next(iter(runs)), Path("run"))
    text = (run / "eval.json").read_text()
    (run / "eval.json").write_text(text.replace('"error"', json.dumps("a_b|<i>\n\\input{x}%")))
    assert r"| a_b\|\<i\> \\input{x}% ↓ |" in api.format_table(run)
    expected = r"a\_b\textbar{}\textless{}i\textgreater{} \textbackslash{}input\{x\}\%"
    assert expected in api.format_table(run, format="latex")


def test_comparison_starts_with_real_images_and_omits_single_point_charts(runs):
    page = api.write_report(*list(runs)[:3]).read_text("utf-8")
    assert page.index('alt="real image" src="data:') < page.index("<table")
    assert "method=regress" in page
    assert "<svg" not in page


def test_report_overwrites_only_a_report_named_by_out(runs, run_ok, run_failing):
    Path("report.html").write_text("mine")
    assert run_ok("report", *runs).stdout == "report-2.html\n"
    run_ok("report", *runs, "--out", "report-2.html")
    assert "is no report" in run_failing("report", *runs, "--out", "report.html")
    assert "not a run directory" in run_failing("report", "nowhere")
    assert Path("report.html").read_text() == "mine"


@pytest.mark.slow
def test_comparison_fits_narrow_viewport_in_dark_mode(runs, open_page):
    path = api.write_report(*runs)
    page = open_page(path, viewport={"width": 360, "height": 700}, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(22, 23, 27)"
    first, second = page.locator("table.metrics").all_inner_texts()
    assert "(n = 2)" in first
    assert "±" not in second
    assert "--penalty 3.0" in page.locator("pre").last.inner_text()


@pytest.mark.slow
def test_run_report_has_preview_slider_and_escapes_text(run_ok, open_page):
    rows = [
        {"file_name": f"{n}.png", "identity": n // 2, "view": [HTML_PAYLOAD, "b"][n % 2]}
        for n in range(40)
    ]
    Path(write_images("data", 40), "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sizes = ("--size", 32, "--width", 4, "--batch-size", 4, "--steps", 30)
    run_ok("train", "tdgan", "--data", "data", *sizes, "--out", "run")
    assert "Not scored yet" in Path("run/report.html").read_text("utf-8")
    run_ok("eval", "tdgan", "--run", "run")

    page = open_page("run/report.html")
    assert page.locator("h2").all_inner_texts() == [
        "Samples",
        "Metrics",
        "Figures",
        "Losses",
        "To reproduce",
    ]
    assert HTML_PAYLOAD in page.locator("details").text_content()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for position, step in (("0", "21"), ("3", "30")):
        page.locator("input").fill(position)
        assert page.locator(".training img:visible").get_attribute("data-step") == step
        assert page.locator("output").inner_text() == step
