"""Reads pages as a colleague would: in Chromium, with no network."""

import base64
import contextlib
import html
import json
import re
import shutil
import zlib

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

WIDE, NARROW = 1200, 375
_NUMBER = r"(-?[0-9.]+(?:e[-+]?[0-9]+)?|none)"
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("the pages are read in Chromium, which is not on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=[*_QUIET, "--enable-unsafe-swiftshader"])


class Reader:
    """An open page. Leaving it asserts that it raised no error, asked for no file, and never outgrew its window."""

    def __init__(self, browser, path, width=WIDE):
        self._context = browser.new_context(viewport={"width": width, "height": 800}, offline=True)
        self.page, self._faults = self._context.new_page(), []
        self.page.on("pageerror", lambda error: self._faults.append(str(error)))
        self.page.on("dialog", lambda dialog: self._faults.append(dialog.message) or dialog.dismiss())
        self.page.on("request", lambda own: own.url == path.resolve().as_uri() or self._faults.append(own.url[:80]))
        self.page.goto(path.resolve().as_uri())
        self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        overflow = self.page.evaluate("document.documentElement.scrollWidth - innerWidth")
        self._context.close()
        assert not self._faults and overflow <= 0, (self._faults, overflow)

    def wait(self):
        self.page.wait_for_selector("body[aria-busy=false]", timeout=90_000)

    def text(self, selector="body"):
        return self.page.inner_text(selector)

    def choose(self, control, label):
        self.page.select_option(f"#{control}", label=label)
        self.wait()

    def eye(self):
        return np.array(list(self.page.evaluate("document.getElementById('surface').layout.scene.camera.eye").values()))

    def turn(self, pixels=90):
        """Drags the shape, and checks that the eye has moved around it."""
        before, (x, y) = self.eye(), self._spot("surface", 0.5, 0.55)
        for _ in range(5):  # Plotly ignores a drag in the first moments after a drawing
            self.page.mouse.move(x, y)
            self.page.mouse.down()
            self.page.mouse.move(x + pixels, y, steps=2)
            self.page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
            self.page.mouse.up()
            if before @ self.eye() < 0.995 * np.linalg.norm(before) * np.linalg.norm(self.eye()):
                return
            self.page.wait_for_timeout(300)
        pytest.fail("the shape did not turn")

    def read(self, plot, across=0.5, down=0.55):
        """The point, and the values by their titles, that the page gives for that share of the way across a plot."""
        self.page.evaluate(f"document.getElementById('{plot}-value').textContent = ''")
        x, y = self._spot(plot, across, down)
        for attempt in range(120):  # how far a drag turns the shape varies, so it may have left that spot
            self.page.mouse.move(x + attempt % 4, y + (0, -20, -40, 20, -60)[attempt // 6 % 5])
            self.page.wait_for_timeout(80)
            if text := self.text(f"#{plot}-value"):
                break
        place, _, values = text.partition(" m. ")
        point = [float(dict(re.findall(rf"([xyz]) = {_NUMBER}", place))[name]) for name in "xyz"]
        pairs = re.findall(rf"([^;]+): {_NUMBER}(?:; |\.$)", values)
        return np.array(point), {title: float(value.replace("none", "nan")) for title, value in pairs}

    def curves(self, caption):
        """The drawn curves of the chart whose caption begins so, each (N, 2), by name."""
        figure = self.page.locator("figure", has_text=caption).first.locator(".chart")
        traces = figure.evaluate("plot => plot.data.map(({name, x, y}) => [name, x, y])")
        assert figure.locator(".trace").count() >= 1
        return {html.unescape(name): np.array([x, y], float).T for name, x, y in traces}

    def _spot(self, plot, across, down):
        element = self.page.locator(f"#{plot}")
        element.evaluate("own => own.scrollIntoView({block: 'center'})")
        box = element.bounding_box()
        return box["x"] + across * box["width"], box["y"] + down * box["height"]


def data_of(path):
    """What a page would draw, for a test that needs no browser."""
    return json.loads(re.search(r'id="data">(.*?)</script>', path.read_text())[1])


def prose_of(path):
    """The markup of a page, without its scripts."""
    return path.read_text().partition('<script type="application/json"')[0]


def unpacked(packed):
    levels = np.frombuffer(zlib.decompress(base64.b64decode(packed["levels"])), "<u2")
    return np.where(levels == 65535, np.nan, packed["low"] + packed["step"] * levels)


def facets_of(scene):
    """The middles (F, 3) of a scene's triangles, and their values by layer."""
    mesh = scene["mesh"]
    corners = np.frombuffer(zlib.decompress(base64.b64decode(mesh["corners"])), "<i4").cumsum().reshape(-1, 3)
    points = np.column_stack([unpacked(own) for own in mesh["points"]])
    return points[corners].mean(1), {key: unpacked(own) for key, own in mesh["values"].items()}
