"""The board in a real browser, driven through Chromium's own debugging protocol over a pipe."""

import json
import os
import shutil
import subprocess
import time

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --remote-debugging-pipe"""
# all(selector): the matching elements that are drawn, in any shadow root
ALL = """const deep = (root) => [...root.querySelectorAll("*")].flatMap(
  (each) => [each, ...(each.shadowRoot ? deep(each.shadowRoot) : [])]);
const right = (element) => element.getBoundingClientRect().right;
const all = (selector) => deep(document).filter((each) => each.matches(selector) && each.offsetWidth);"""


class Browser:
    def __init__(self, process):
        self._process, self._session = process, {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call(
            "Emulation.setDeviceMetricsOverride", width=1280, height=800, deviceScaleFactor=1, mobile=False
        )

    def call(self, method, **params):
        self._process.stdin.write(
            json.dumps({"id": 1, "method": method, "params": params} | self._session) + "\0"
        )
        self._process.stdin.flush()
        while True:
            message = json.loads("".join(iter(lambda: self._process.stdout.read(1) or "\0", "\0")))
            if "id" in message:
                return message.get("result", {})

    def wait_for(self, expression):
        """Its value, once that is true and not empty."""
        for _ in range(300):
            answer = self.call("Runtime.evaluate", expression=f"{{ {ALL} {expression} }}", returnByValue=True)
            if value := answer.get("result", {}).get("value"):
                return value
            time.sleep(0.1)
        pytest.fail(f"{expression} gave {answer}")


@pytest.fixture
def browser(tmp_path):
    if not CHROMIUM or os.name != "posix":
        pytest.skip("needs Chromium")
    flags = [
        *FLAGS.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    # It reads from descriptor 3, and writes to 4.
    command = ["sh", "-c", 'exec "$0" "$@" 3<&0 4>&1 >/dev/null 2>&1', CHROMIUM, *flags]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()


def test_the_page_follows_a_sweep_and_shows_scores_and_curves(study, train, serve, browser):
    server = serve("board", study)
    browser.call("Page.navigate", url=f"{server.url}/overview/")
    browser.wait_for('all("#bpexp-bar a").find((link) => link.text.startsWith("Means")).click() ?? true')
    browser.wait_for('location.pathname === "/means/" && location.search.includes("smoothing=0")')
    browser.wait_for('all("#bpexp-caption")[0].textContent.includes("No epochs")')
    browser.wait_for('all("runs-data-table").length')

    grid = "depth=1,2 loss=cross_entropy,squared_error lr=0.1,1 optimizer=sgd,momentum weight_decay=0,0.001"
    runs = train(f"{grid} epochs=3")
    first = "depth=1,cross_entropy,lr=0.1,momentum,wd=0"
    names = browser.wait_for(
        """const names = all("runs-data-table tb-data-table-content-cell.table-column-run .cell");
        names.length >= 32 && names.map((name) =>
          [name.textContent.trim(), right(name) <= all("runs-data-table")[0].offsetWidth])"""
    )
    assert [first, True] in names and all(whole for _, whole in names)

    browser.wait_for('all("plugin-selector [data-plugin-id=hparams]")[0].click() ?? true')
    in_sight = browser.wait_for(
        """const cells = all(".table-header").filter((cell) => right(cell) <= innerWidth);
        cells.length >= 9 && cells.map((cell) => cell.textContent.trim())"""
    )
    keys = {pair.partition("=")[0] for pair in grid.split()}
    assert set(in_sight) == {"Trial ID", "Show Metrics", *keys, "val_accuracy", "test_accuracy"}
    browser.wait_for('all("paper-checkbox.table-cell")[0].click() ?? true')
    run_id, points = browser.wait_for(
        """const chart = all("vz-line-chart2")[0], points = Object.values(chart._seriesDataCache)[0];
        points.length && [all("tf-hparams-session-group-details")[0].sessionGroup.name, points]"""
    )
    assert [point["step"] for point in points] == [0, 1, 2, 3]
    assert points[-1]["scalar"] == pytest.approx(runs.val_accuracy[run_id])
