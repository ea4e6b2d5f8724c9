"""`gentk serve` in Chromium."""

import base64
import http.server
import io
import re
import shlex
import shutil
import tempfile
import threading
import urllib.request
import zipfile
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from browser import ServePage
from gentk.runs.directory import RunDirectory
from runs import read_json_lines, read_pixels, read_result_images, wait_until, write_images

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ui")]
expect.set_options(timeout=60_000)
PAYLOAD = "<img src=x onerror=alert(1)> ${7*7} {{7}} `id` $(id) 'a\""


def download_results(ui):
    link = ui.result.locator("a[download]").evaluate("link => link.href")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(link) as response:
        content = io.BytesIO(response.read())
    directory = Path(tempfile.mkdtemp(prefix=".download", dir="."))
    with zipfile.ZipFile(content) as archive:
        archive.extractall(directory)
    return directory


def read_displayed_pixels(locator):
    content = base64.b64decode(locator.get_attribute("src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(content)))


@pytest.fixture
def reproduce(ui, run_ok):
    """Assert that the displayed commands write the downloaded files. Return their directories."""

    def reproduce_results():
        download = download_results(ui)
        for attachment in download.glob("*.png"):
            shutil.copy(attachment, ".")
        directories = sorted(download.glob("results*"))
        for command, directory in zip(ui.list_commands(), directories, strict=True):
            run_ok(*shlex.split(command)[1:], "--out", expected := Path(f"{directory}-cli"))
            for path in [*expected.glob("*/*.png"), expected / "grid.png"]:
                actual = read_pixels(directory / path.relative_to(expected))
                assert np.array_equal(actual, read_pixels(path)), path
        return directories

    return reproduce_results


def open_task(ui, run, title):
    ui.select_run(f"runs/{run}")
    ui.select_task(title)


def choose_file(ui, option, name, content):
    file = {"name": name, "mimeType": "image/png", "buffer": content}
    ui.get_field(option).locator("[type=file]").set_input_files(file)


def upload_image(ui, option, name, seed=0, size=(48, 40)):
    with tempfile.TemporaryDirectory() as directory, ui.expect_result():
        write_images(directory, 1, size, seed)
        choose_file(ui, option, name, Path(directory, "0.png").read_bytes())


def click_pixel(ui, option, pixel, size):
    canvas = ui.get_field(option).locator("canvas")
    box = canvas.bounding_box()
    x, y = (np.array(pixel) + 0.5) / size * (box["width"], box["height"])
    canvas.click(position={"x": x, "y": y})


def type_text(ui, option, text):
    ui.get_field(option).get_by_role("textbox").fill(text)
    ui.get_field(option).get_by_role("button", name="Apply").click()


def get_error(ui, option):
    return ui.get_field(option).get_by_role("alert")


def read_metadata(directory):
    return read_json_lines(directory / "metadata.jsonl")


def test_slate_segments_removes_and_replaces_clicked_objects(ui, reproduce, run_ok):
    open_task(ui, "slate", "Slots")
    upload_image(ui, "input", "my scene.png", size=(40, 40))
    assert "slot 1" in ui.result.inner_text()
    labels = read_pixels(reproduce()[0] / "masks/my_scene.png")
    slot = labels.max()
    assert slot > 0
    y, x = np.argwhere(labels == slot)[0]

    ui.select_task("Remove")
    with ui.expect_result():
        click_pixel(ui, "input", (x, y), 40)
    assert f"--input my_scene.png --at {x},{y}" in ui.list_commands()[0]
    (directory,) = reproduce()
    assert read_metadata(directory)[0]["edited_slots"] == [slot]
    displayed = read_displayed_pixels(ui.result.locator(".frame img"))
    assert np.array_equal(displayed, read_result_images(directory)[0])

    ui.select_task("Replace")
    upload_image(ui, "with_image", "my scene.png", size=(40, 40))
    for option in ("input", "with_image"):
        with ui.expect_result():
            click_pixel(ui, option, (x, y), 40)
    assert f"--at {x},{y} --with-image my_scene_.png --with-at {x},{y}" in ui.list_commands()[0]
    flags = ["--replace", slot, "--with-image", "my_scene.png", "--with-slot", slot]
    run_ok(
        "sample", "slate", "--input", "my_scene.png", *flags, "--out", by_index := Path(".index")
    )
    assert np.array_equal(read_result_images(reproduce()[0]), read_result_images(by_index))


def test_slate_composes_from_the_concept_gallery(ui, reproduce):
    open_task(ui, "slate", "Compose")
    ui.click(ui.page.get_by_role("button", name="Concepts 1", exact=True).first)
    ui.click(ui.page.locator(".selection button").first)
    assert [row["concepts"] for row in read_metadata(reproduce()[0])] == [[1, 1]] * 4


def test_rifegan_shows_retrieved_captions_and_attention(ui, reproduce):
    open_task(ui, "rifegan", "Generate")
    ui.set_number("num_captions", 4)
    with ui.expect_result():
        type_text(ui, "caption", "a red cube\n\na blue sphere")
    (row,) = read_metadata(reproduce()[0])
    assert (row["captions"], len(row["retrieved"])) == (["a red cube", "a blue sphere"], 2)
    cells = ui.result.locator("td:first-child").all_inner_texts()
    assert cells == [caption["caption"] for caption in row["retrieved"]]
    assert re.search(r"\bsphere \d\.\d{3}", ui.result.locator(".sheet").inner_text())

    type_text(ui, "caption", "zzz qqq")
    expect(get_error(ui, "caption")).to_contain_text("knows no word")
    ui.click(example := ui.page.locator(".example-buttons button").nth(1))
    assert shlex.quote(example.inner_text()) in ui.list_commands()[0]
    expect(get_error(ui, "caption")).to_have_count(0)


def test_capgan_shows_both_captioners_side_by_side(ui, reproduce):
    open_task(ui, "capgan", "Caption")
    upload_image(ui, "input", "photo.png")
    ui.set_number("beta", 2)
    sections = ui.result.locator("section").all()
    for name, section, command, directory in zip(
        ("adversarial", "likelihood"), sections, ui.list_commands(), reproduce(), strict=True
    ):
        assert command.endswith(f"--beta 0.5 -n 5 --captioner {name}")
        assert section.locator("td").all_inner_texts() == read_metadata(directory)[0]["captions"]
    assert sections[0].bounding_box()["y"] == sections[1].bounding_box()["y"]


def test_egan_generates_interpolates_and_projects(ui, reproduce):
    open_task(ui, "labeled", "Seed grid")
    ui.click(ui.page.get_by_role("button", name="Typical"))
    ui.click(ui.page.get_by_label("${dog}<i>"))
    assert "--label '${dog}<i>' --truncation 0.4 -n 16" in ui.list_commands()[0]
    images = read_result_images(reproduce()[0])
    assert np.array_equal(read_displayed_pixels(ui.result.get_by_alt_text("seed 15")), images[15])
    ui.get_field("seed").get_by_role("spinbutton").fill("-1")
    expect(get_error(ui, "seed")).to_have_text("--seed must be at least 0, not -1.")

    ui.select_task("Interpolate")
    ui.click(ui.page.get_by_role("button", name="Seeds 5"))
    assert "--between 0,1,5" in ui.list_commands()[0]
    ui.result.get_by_label("Frame").fill("7")
    frame = read_displayed_pixels(ui.result.locator(".frame:visible img"))
    assert np.array_equal(frame, read_result_images(reproduce()[0])[7])

    ui.select_task("Project")
    assert ui.list_commands()[0].endswith("--projection-steps 30")
    assert ui.result.locator("figcaption").last.inner_text() == "projection"
    with ui.page.expect_download() as download:
        ui.result.get_by_role("link", name="Download").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert "results/latents.npy" in archive.namelist()


def test_pan_compares_before_and_after(ui, reproduce):
    open_task(ui, "pan", "Transform")
    ui.click(ui.page.locator(".thumbnails button").last)
    assert "--input runs/pan/examples/" in ui.list_commands()[0]
    after = read_displayed_pixels(ui.result.get_by_alt_text("after"))
    assert np.array_equal(after, read_result_images(reproduce()[0])[0])
    ui.result.get_by_label("Comparison").fill("20")
    expect(ui.result.get_by_alt_text("before")).to_have_css("clip-path", re.compile("80%"))


def test_pan_fills_only_the_painted_hole(ui, reproduce):
    open_task(ui, "inpaint", "Inpaint")
    upload_image(ui, "input", "wide.png", size=(100, 60))
    canvas = ui.page.locator("canvas")
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    start, end = ({"x": box["width"] * x, "y": box["height"] / 4} for x in (0.1, 0.4))
    with ui.expect_result():
        canvas.drag_to(canvas, source_position=start, target_position=end)
    (output,) = read_result_images(reproduce()[0])
    hole, original = read_pixels("painted-mask.png") > 0, read_pixels("wide.png")
    assert hole[15, 10:40].all()
    assert not (hole[25:].any() or hole[:, 50:].any())
    assert np.array_equal(output[~hole], original[~hole])
    assert (output[hole] != original[hole]).any()
    assert (read_displayed_pixels(ui.result.get_by_alt_text("before"))[hole] == 255).all()


def test_tdgan_has_a_control_per_tag_and_sweeps(ui, reproduce):
    open_task(ui, "tdgan", "Edit tags")
    tags = RunDirectory(Path("runs/tdgan")).read_metadata().assets["values"]
    assert ui.get_field("set").locator("[data-testid=block-info]").all_inner_texts() == list(tags)
    ui.click(ui.page.get_by_label(light := tags["light"][-1], exact=True))
    assert read_metadata(reproduce()[0])[0]["tags"]["light"] == light
    ui.select_task("Sweep")
    ui.click(ui.get_field("sweep").last.get_by_label("light"))
    assert len(read_metadata(reproduce()[0])) == len(tags["view"]) * len(tags["light"])


def test_s2gan_locks_one_latent(ui, reproduce):
    normals = {}
    for latent in ("structure", "style"):
        open_task(ui, "s2gan", f"Lock {latent}")
        ui.click(ui.page.get_by_role("button", name=f"Take the {latent} of 3"))
        assert f"--{latent} 3" in ui.list_commands()[0]
        paths = sorted(reproduce()[0].glob("normals/*"))
        normals[latent] = np.array(list(map(read_pixels, paths)), int)
    assert np.abs(normals["structure"] - normals["style"][3]).max() <= 1
    assert np.ptp(normals["style"], axis=0).max() > 1


def test_plugin_without_tasks_gets_a_form_and_text_stays_text(ui, reproduce):
    open_task(ui, "undeclared", "Sample")
    ui.set_number("gain", 0.5)
    ui.click(ui.page.get_by_label("Invert"))
    with ui.expect_result():
        type_text(ui, "note", PAYLOAD)
    assert shlex.split(ui.list_commands()[0])[-5:] == [
        "--gain",
        "0.5",
        "--invert",
        "--note",
        PAYLOAD,
    ]
    assert ui.result.locator("pre, figcaption").all_text_contents() == [PAYLOAD] * 2
    reproduce()

    ui.page.get_by_label("crash").click()
    expect(ui.page.get_by_role("alert")).to_contain_text("ZeroDivisionError")
    assert "internal detail" not in ui.page.content()
    ui.click(ui.page.get_by_label("plain"))


def test_options_read_no_file_outside_the_working_directory(ui, tmp_path):
    open_task(ui, "undeclared", "Sample")
    outside = write_images(tmp_path, 1) / "0.png"
    Path("link.png").symlink_to(outside)
    Path("table.csv").write_text(f"image\n{outside}\n")
    for option, text, message in [
        ("notes_file", str(outside), "is outside"),
        ("reference", "link.png", "is outside"),
        ("reference", "table.csv", "not an image file"),
    ]:
        type_text(ui, option, text)
        expect(get_error(ui, option)).to_contain_text(message)
        ui.get_field(option).get_by_role("textbox").fill("")
    with ui.expect_result():
        type_text(ui, "reference", "pets/cat/0.png")


def test_invalid_uploads_are_rejected_beside_the_field(ui, server):
    open_task(ui, "undeclared", "Sample")
    for name, content in [("table.csv", b"image\n"), ("broken.png", b"\x89PNG")]:
        choose_file(ui, "input", name, content)
        expect(get_error(ui, "input")).to_contain_text(name)
    url = f"{server.url}sessions/a/uploads?name=large.png"
    assert httpx.post(url, content=bytes(25_000_001), trust_env=False).status_code == 413
    for name in ("table.csv", "broken.png", "large.png"):
        assert not list(server.temporary_directory.rglob(name))


def test_server_serves_no_file_and_fetches_no_url(server):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)

    with (
        http.server.HTTPServer(("127.0.0.1", 0), Handler) as mock,
        httpx.Client(base_url=server.url, trust_env=False) as client,
    ):
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        file = {
            "path": f"http://127.0.0.1:{mock.server_port}/",
            "meta": {"_type": "gradio.FileData"},
        }
        event = {"data": [file], "fn_index": 0, "session_hash": "a"}
        assert client.post("gradio_api/queue/join", json=event).status_code == 400
        path = server.directory / "pets/cat/0.png"
        assert client.get(f"gradio_api/file={path}").status_code == 404
        assert client.get("config").json()["analytics_enabled"] is False
        mock.shutdown()
    assert not requests


@pytest.fixture(scope="module")
def phone(chromium, server):
    """A second browser, which opened the page while there were no runs."""
    hidden = (server.directory / "runs").rename(server.directory / ".runs")
    try:
        phone = ServePage(chromium, server.url, width=375)
        expect(phone.page.get_by_label("Minutes")).to_be_visible()
    finally:
        hidden.rename(server.directory / "runs")
    return phone


def test_newcomer_trains_stops_and_samples(ui, phone, tmp_path):
    page, status = phone.page, phone.page.locator("#training-status")
    page.get_by_label("Model", exact=True).click()
    page.get_by_role("option", name="undeclared").click()
    expect(page.get_by_text("A model for tests.")).to_be_visible()
    page.get_by_label("Options", exact=True).click()
    page.get_by_role("option", name="--fit pad").click()

    def start_training(data, minutes):
        page.get_by_label("Data", exact=True).fill(data)
        page.keyboard.press("Enter")
        page.get_by_label("Minutes").fill(minutes)
        page.get_by_role("button", name="Start").click()

    Path("linked").mkdir()
    Path("linked/outside").symlink_to(tmp_path)
    start_training("linked", "")
    expect(get_error(phone, "data")).to_contain_text("linked/outside is outside")
    start_training("pets", "-1")
    expect(get_error(phone, "minutes")).to_contain_text("above 0")
    start_training("pets", "")
    expect(status).to_contain_text("gentk train undeclared --fit pad --data ./pets")
    expect(page.locator(".charts polyline").first).to_be_attached()
    expect(page.get_by_alt_text("Latest preview")).to_be_visible()
    page.get_by_role("button", name="Stop and save").click()
    expect(status).to_contain_text("Stopped and saved: runs/undeclared-001")
    position = RunDirectory(Path("runs/undeclared-001")).read_metadata().position
    assert position.total_steps > 0
    assert not position.finished

    phone.click(page.get_by_role("button", name="Sample from this run"))
    assert "--run runs/undeclared-001" in phone.list_commands()[0]


def test_second_browser_at_phone_width_has_its_own_results_and_uploads(ui, phone, server):
    if not phone.result.is_visible():  # when the previous test is deselected
        phone.page.reload()
        phone.wait_for_result()
    for page in (ui, phone):
        open_task(page, "tdgan", "Edit tags")
    upload_image(phone, "input", "private.png")
    with ui.expect_result(), phone.expect_result():
        ui.page.locator(".thumbnails button").last.click()
        phone.page.get_by_label("keep").nth(1).click()
    for page, is_private in ((ui, False), (phone, True)):
        (row,) = read_metadata(download_results(page) / "results")
        assert (row["input"] == "private.png") == is_private
    ui.select_task("Predict")
    assert not ui.page.get_by_alt_text("private.png").count()

    for locator in phone.page.locator("canvas, #result img, #result .command, #tasks label").all():
        box = locator.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 375
    assert phone.page.evaluate("document.documentElement.scrollWidth") <= 375

    assert list(server.temporary_directory.rglob("private.png"))
    phone.page.close()
    wait_until(lambda: not list(server.temporary_directory.rglob("private.png")))
