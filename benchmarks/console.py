"""The console's frame rate, preview time, Stop time and memory, through `robotctl teleop` and Chromium. For Linux."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, expect, sync_playwright

import robotctl
from robotctl_sim.driver import SimDriver
from robotctl_sim.editor import VIEW_SIDE_PX

FIRST_SEED = 1_000_000
# The page notes, on the wall clock, when the pointer and keys act and when things appear.
PROBES = """() => {
  window.times = { frames: [] };
  const wall = (ms = performance.now()) => (performance.timeOrigin + ms) / 1000;
  const $ = (id) => document.getElementById(id);
  const watch = (id, name, then) => new MutationObserver(then).observe($(id), { attributeFilter: [name] });
  addEventListener("pointerup", (event) => (times = { frames: [], drag: wall(event.timeStamp) }), true);
  addEventListener("keydown", (event) => (times.key = wall(event.timeStamp)), true);
  watch("picture", "data-frames", () => $("activity").textContent === "Pushing" && times.frames.push(wall()));
  watch("go", "disabled", () => $("go").disabled || (times.path ??= wall()));
  watch("video", "hidden", () => $("video").hidden || (times.video ??= wall()));
}"""


def run_timed_command(log: Path) -> None:
    """Be the `robotctl` command, and note when the simulated arm gets each setpoint and each hold."""
    from robotctl.cli import main

    file = log.open("a", buffering=1)

    def noted(name: str) -> None:
        call = getattr(SimDriver, name)
        setattr(SimDriver, name, lambda *given: (call(*given), print(name, time.time(), file=file))[0])

    noted("servo"), noted("hold")
    main()


@contextmanager
def started(scratch: Path, *arguments: str) -> Iterator[tuple[int, dict[str, str]]]:
    environment = os.environ | {"ROBOTCTL_BENCHMARK_LOG": str(scratch / "arm.log")}
    command = [sys.executable, Path(__file__).resolve(), *arguments, "--json"]
    with subprocess.Popen(command, cwd=scratch, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.pid, json.loads(process.stdout.readline())
        finally:
            process.terminate()


def tasks() -> Iterator[np.ndarray]:
    """For each scene that the console lays out in turn, a drag across the table, in shares of the picture."""
    calibration = robotctl.calibration_for("sim")
    with robotctl.connect("sim") as robot:
        for seed in range(FIRST_SEED, 2 * FIRST_SEED):
            robot.new_scene(seed)
            scene = robotctl.Scene(calibration, robot.observe())
            start = np.array(scene.object_pixels()[0], float)
            point = scene.top.from_pixels(start)
            end = scene.top.to_pixels(point - 0.12 * point / np.linalg.norm(point))
            yield (np.array([start, end]) + 0.5) / calibration.camera.width_px


def draw(page: Page, shares: np.ndarray) -> dict:
    box = page.locator("#picture").bounding_box()
    start, end = shares * box["width"] + (box["x"], box["y"])
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=5)
    page.mouse.up()
    page.wait_for_function("() => times.video")
    return page.evaluate("times")


def push(page: Page) -> np.ndarray:
    """Press Go, and return when each frame was drawn during the push."""
    page.keyboard.press("g")
    page.wait_for_function("() => document.getElementById('ending').textContent", polling=200)
    return np.array(page.evaluate("times.frames"))


def next_scene(page: Page) -> None:
    page.click("#new_scene")
    expect(page.locator("#marks li")).to_have_count(0)
    page.wait_for_timeout(300)
    expect(page.locator("#activity")).to_have_text("Ready")


def stop_time_s(page: Page, log: Path, wait_ms: float) -> float | None:
    """From the key going down to the driver's hold. None if the push had ended."""
    page.keyboard.press("g")
    page.wait_for_timeout(wait_ms)
    page.keyboard.press("Space")
    expect(page.locator("#ending")).not_to_be_empty()
    pressed_s = page.evaluate("times.key")
    after = [(name, float(at)) for name, at in map(str.split, log.read_text().splitlines()) if float(at) > pressed_s]
    if page.inner_text("#ending") != "Stopped":
        return None
    return next(at for name, at in after if name == "hold") - pressed_s


def measure_speed(page: Page, scratch: Path, trials: int) -> None:
    rng, drags = np.random.default_rng(0), tasks()
    previews, films, stops_s = [], [], []
    for trial in range(3 * trials):
        previews.append(draw(page, next(drags)))
        if trial % 3 == 0:
            films.append(push(page))
        elif (stop_s := stop_time_s(page, scratch / "arm.log", rng.uniform(500, 3000))) is not None:
            stops_s.append(stop_s)
        next_scene(page)
    rate = sum(len(film) - 1 for film in films) / sum(film[-1] - film[0] for film in films)
    worst = min(
        (np.searchsorted(film, film + 1) - np.arange(len(film)) - 1)[film + 1 < film[-1]].min() for film in films
    )
    print(f"frames while pushing  {rate:.1f} a second, {worst} in the worst second, over {len(films)} pushes")
    for name, times_s in (
        ("drag to path", [times["path"] - times["drag"] for times in previews]),
        ("drag to video", [times["video"] - times["drag"] for times in previews]),
        ("Stop to hold", stops_s),
    ):
        median_ms, worst_ms = 1000 * np.percentile(times_s, (50, 100))
        print(f"{name:21} median {median_ms:.0f} ms, worst {worst_ms:.0f} ms, of {len(times_s)}")


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure_memory(page: Page, pid: int, minutes: float, period_s: float) -> None:
    """One tab stays open. Each period has a new scene, a preview, a push, and a replay of it.

    Playwright has Chromium keep every response, so the page seems to grow by the size of each replay.
    """
    browser = page.context.browser.new_browser_cdp_session()
    started_s, rows, drags = time.monotonic(), [], tasks()
    while time.monotonic() < started_s + 60 * minutes:
        due_s = time.monotonic() + period_s
        draw(page, next(drags))
        push(page)
        page.click("[data-panel=library]")
        page.wait_for_timeout(300)
        page.locator("#pushes button").first.click()
        page.wait_for_timeout(1000)
        page.click("#live")
        page.click("[data-panel=drive]")
        next_scene(page)
        page.wait_for_timeout(1000 * max(due_s - time.monotonic(), 0))
        renderers = [
            each["id"]
            for each in browser.send("SystemInfo.getProcessInfo")["processInfo"]
            if each["type"] == "renderer"
        ]
        rows.append(((time.monotonic() - started_s) / 60, resident_mb(pid), max(map(resident_mb, renderers))))
        print("{:5.1f} min  console {:.0f} MB  page {:.0f} MB".format(*rows[-1]), file=sys.stderr)
    thirds = np.array_split(np.array(rows), 3)
    for column, name in ((1, "console"), (2, "page")):
        medians = ", ".join(f"{np.median(third[:, column]):.0f}" for third in thirds if len(third))
        print(
            f"memory of the {name:7} {medians} MB: the median in each third of {minutes:g} minutes, {len(rows)} pushes"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=6, help="whole pushes; twice as many are stopped")
    parser.add_argument("--minutes", type=float, default=0, help="measure memory for this long, in place of speed")
    parser.add_argument("--period", type=float, default=30, help="seconds between pushes, while measuring memory")
    parser.add_argument("--tcp", action="store_true", help="with the simulator behind `robotctl serve`")
    given = parser.parse_args()
    expect.set_options(timeout=120_000)
    with ExitStack() as stack:
        scratch, robot = Path(stack.enter_context(tempfile.TemporaryDirectory())), "sim"
        if given.tcp:
            size = f"width_px = {VIEW_SIDE_PX}\nheight_px = {VIEW_SIDE_PX}"
            (scratch / "rig.toml").write_text(f'driver = "sim"\n[sim.camera]\n{size}\n')
            serve = started(scratch, "serve", "--robot=rig.toml", "--bind=tcp://127.0.0.1:0")
            robot = stack.enter_context(serve)[1]["address"]
        pid, printed = stack.enter_context(started(scratch, "teleop", f"--robot={robot}", f"--seed={FIRST_SEED}"))
        browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(120_000)
        page.goto(printed["url"])
        expect(page.locator("#rate")).to_contain_text("Live,")
        page.evaluate(PROBES)
        if given.minutes:
            measure_memory(page, pid, given.minutes, given.period)
        else:
            measure_speed(page, scratch, given.trials)


if __name__ == "__main__":
    if "ROBOTCTL_BENCHMARK_LOG" in os.environ:
        run_timed_command(Path(os.environ["ROBOTCTL_BENCHMARK_LOG"]))
    else:
        main()
