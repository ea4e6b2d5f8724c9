"""Starting `gentk serve`, and driving its page in Chromium."""

import contextlib
import os
import shutil
import subprocess
import sys

_COUNT_RESPONSES = """
window.responseCount = 0;
new MutationObserver(() => {
  const link = document.querySelector("#result .download")?.href;
  if (link && link !== window.lastLink) responseCount += 1;
  window.lastLink = link;
  window.onMutation?.();
}).observe(document, { subtree: true, childList: true, attributeFilter: ["href"] });
"""
_WAIT_FOR_RESPONSE = """count => new Promise((resolve, reject) => {
  (window.onMutation = () => responseCount > count && resolve())();
  const getAlert = () => document.querySelector(".field-error")?.textContent;
  setTimeout(() => reject(`No result in 120 s. The page's error is: ${getAlert()}`), 120_000);
})"""
#: Gradio's loading indicator requests animation frames forever, which takes a tenth of a core.
_THROTTLE_FRAMES = """
requestAnimationFrame = (callback) => setTimeout(() => callback(performance.now()), 100);
cancelAnimationFrame = clearTimeout;
const sheet = new CSSStyleSheet();
sheet.replaceSync("* { transition: none !important; caret-animation: manual; }");
document.adoptedStyleSheets = [sheet];
"""


@contextlib.contextmanager
def start_server(*arguments, directory=None, **environment):
    """Yield the process and its URL."""
    command = [sys.executable, "-m", "gentk", "serve", "--port", "0", "--no-browser", *arguments]
    with subprocess.Popen(
        command, cwd=directory, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            yield process, url
        finally:
            process.terminate()


def launch_chromium(playwright):
    return playwright.chromium.launch(
        executable_path=shutil.which("chromium"),
        args=["--disable-gpu", "--disable-smooth-scrolling"],
    )


class ServePage:
    """One browser profile's page. An action that submits the form waits for its result."""

    def __init__(self, browser, url, *, width=800, throttles_frames=True):
        self.page = browser.new_page(viewport={"width": width, "height": 700})
        self.requested_urls, self.script_errors = [], []
        self.page.set_default_timeout(60_000)
        self.page.on("request", lambda request: self.requested_urls.append(request.url))
        self.page.on("pageerror", self.script_errors.append)
        self.page.add_init_script(_COUNT_RESPONSES + _THROTTLE_FRAMES * throttles_frames)
        self.page.goto(url)
        self.result = self.page.locator("#result")

    def wait_for_result(self, previous_count=0):
        self.page.evaluate(_WAIT_FOR_RESPONSE, previous_count)

    @contextlib.contextmanager
    def expect_result(self):
        count = self.page.evaluate("responseCount")
        yield
        self.wait_for_result(count)

    def select_run(self, reference):
        dropdown = self.page.get_by_label("Run", exact=True)
        if dropdown.input_value().split(" · ")[0] != reference:
            dropdown.click()
            with self.expect_result():
                self.page.get_by_role("option", name=reference).click()

    def list_tasks(self):
        return [title.strip() for title in self.page.locator("#tasks label").all_inner_texts()]

    def select_task(self, title):
        if not (radio := self.page.locator("#tasks").get_by_label(title, exact=True)).is_checked():
            self.click(radio)

    def get_field(self, option):
        return self.page.locator(f".field-{option}")

    def click(self, locator, **options):
        with self.expect_result():
            locator.click(**options)

    def set_number(self, option, value):
        with self.expect_result():
            self.get_field(option).locator("[type=number]").fill(str(value))

    def list_commands(self):
        return self.result.locator(".command code").all_text_contents()
