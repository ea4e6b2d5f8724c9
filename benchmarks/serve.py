"""Times interactions with `gentk serve` in Chromium: python benchmarks/serve.py RUN...

For each task, it changes the seed, or else clicks an example image, and waits for the new result.
It prints the median wall-clock time, and the mean CPU time of the server and of the browser.
"""

import statistics
import sys
import time
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from browser import ServePage, launch_chromium, start_server

REPEAT_COUNT = 4


def get_cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def change_input(ui, index):
    if ui.get_field("seed").count():
        ui.set_number("seed", index + 1)
    else:
        with ui.expect_result():
            ui.page.locator(".thumbnails > button").nth(index + 1).dispatch_event("click")


with start_server(*sys.argv[1:]) as (process, url), sync_playwright() as playwright:
    ui = ServePage(launch_chromium(playwright), url, width=1280, throttles_frames=False)
    ui.wait_for_result()
    children = psutil.Process().children(recursive=True)
    groups = [[psutil.Process(process.pid)], [p for p in children if "chrom" in p.name()]]
    print("| run | task | wall | server CPU | browser CPU |\n|---|---|---|---|---|")
    for run in sys.argv[1:]:
        ui.select_run(run)
        for task in ui.list_tasks():
            ui.select_task(task)
            durations, initial_seconds = [], list(map(get_cpu_seconds, groups))
            for index in range(REPEAT_COUNT):
                start_time = time.perf_counter()
                change_input(ui, index)
                durations.append(time.perf_counter() - start_time)
            cpu_seconds = [
                (get_cpu_seconds(group) - seconds) / REPEAT_COUNT
                for group, seconds in zip(groups, initial_seconds, strict=True)
            ]
            cells = [f"{seconds:.2f}" for seconds in (statistics.median(durations), *cpu_seconds)]
            print(f"| {Path(run).name} | {task} | {' | '.join(cells)} |", flush=True)
