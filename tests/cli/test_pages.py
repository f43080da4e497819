"""The pages of `cortado memory` and `cortado report`, used in a real browser."""

import html
import json
import re
import shutil
import subprocess

import pytest
from tiny_project import TRAIN, edit, write_project

BROWSER = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")

NAME = "</script><img/src=x>"
# Runs after the page's own script, and leaves what it saw in the title.
HARNESS = """<script>
const seen = { errors: [] };
addEventListener("error", (event) => seen.errors.push(event.message));
const all = (selector) => [...document.querySelectorAll(selector)];
function point(canvas, across, down) {
  const box = canvas.getBoundingClientRect();
  const place = { clientX: box.left + across * box.width, clientY: box.top + down * box.height };
  canvas.dispatchEvent(new PointerEvent("pointermove", place));
  return tooltip.hidden ? null : tooltip.textContent;
}
function change(control, properties, event) {
  Object.assign(control, properties).dispatchEvent(new Event(event));
}
%s
seen.images = all("img:not(figure > img)").length;
document.title = JSON.stringify(seen);
</script>"""


def use(cortado, page, script):
    path = cortado.write("used.html", (cortado.folder / page).read_text() + HARNESS % script)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    flags.append("--window-size=1280,800")
    command = [BROWSER, *flags, f"--user-data-dir={cortado.folder / 'browser'}", path.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", document)[1]))
    assert (seen["errors"], seen["images"]) == ([], 0)
    return seen


def test_the_memory_page_sorts_filters_and_explains(cortado):
    write_project(cortado, test_iter=[1, 1], test_interval=5)
    edit(cortado, "net.prototxt", 'name: "fc"', f'name: "{NAME}"')
    cortado.ok("memory", "--solver=solver.prototxt", "--output=memory.html")
    script = """
      const names = () => all("tr.choosable:not([hidden])").map((row) => row.cells[1].textContent);
      seen.cut_off = all(".beside .scrolls").map((box) => box.scrollWidth > box.clientWidth);
      all("th button")[4].click();
      seen.by_state = names();
      all("tr.choosable")[0].click();
      change(all("input")[0], { value: "batchn" }, "input");
      seen.filtered = names();
      seen.step = point(all("canvas")[0], 0.5, 0.5);
      seen.boxes = Array.from({ length: 100 }, (_, i) => point(all("canvas")[1], i / 100, 0.5)).filter(Boolean);
      [...Chart.all][0].zoom([2, 5]);
      change(all("select")[0], { selectedIndex: 1 }, "change");
      seen.test_net = names();
    """
    seen = use(cortado, "memory.html", script)
    assert seen["cut_off"] == [False, False]
    assert seen["by_state"][:3] == [NAME, "conv", "norm"]
    assert seen["filtered"] == ["norm"]
    assert re.match(r"Op \d+: .* in use", seen["step"])
    assert any(box.startswith("conv: workspace") for box in seen["boxes"])
    assert len(seen["test_net"]) == 7


def test_the_run_page_draws_every_view(cortado):
    write_project(cortado, test_iter=1, test_interval=5, display=1)
    log = cortado.ok(*TRAIN).stderr
    cortado.write("a.log", log)
    cortado.write("b.log", log + f"Iteration 11, loss = nan\nTest net output #0: {NAME} = 0\n")
    cortado.ok("report", "a.log", "b.log")
    script = """
      seen.charts = all("h2").map((heading) => heading.textContent);
      seen.end = point(all("canvas")[0], 1, 0.5);
      change(all("input[type=range]")[0], { value: 1 }, "input");
      change(all("select")[0], { value: "seconds" }, "change");
      all("input[type=checkbox]").reverse().forEach((box) => box.click());
      seen.hidden = point(all("canvas")[0], 0.5, 0.5);
    """
    seen = use(cortado, "run.html", script)
    assert seen["charts"] == ["Loss", NAME, "Learning rate"]
    assert "b.log, train: not finite at 11" in seen["end"]
    assert seen["hidden"] is None


def test_the_review_shows_names_as_text(cortado):
    write_project(cortado, base_lr=0)
    (cortado.folder / "1.ppm").rename(cortado.folder / "<img>.ppm")
    cortado.write("list.txt", "".join(f"<img>.ppm {label}\n" for label in range(3)))
    edit(cortado, "net.prototxt", "mirror: true", "")
    cortado.write("names.txt", f"{NAME}\nb\nc\n")
    cortado.ok(*TRAIN)
    cortado.ok("report", "--solver=solver.prototxt", "--labels=names.txt")
    script = """
      seen.rows = all(".matrix tbody th").map((heading) => heading.textContent);
      seen.files = all("figcaption p").map((line) => line.textContent);
      seen.pictures = all("figure > img").length;
    """
    seen = use(cortado, "run.html", script)
    assert (seen["rows"], seen["files"], seen["pictures"]) == ([NAME, "b", "c"], ["<img>.ppm"] * 2, 2)
