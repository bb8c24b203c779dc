"""Headless Chromium, driven over WebDriver's plain HTTP protocol."""

import base64
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import requests

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
FLAGS += ["--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"]
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND"]  # the book must work offline
if hasattr(os, "geteuid") and os.geteuid() == 0:
    FLAGS.append("--no-sandbox")  # it does not start as root otherwise


class Browser:
    def __init__(self, address):
        self.address, self.http = address, requests.Session()
        self.http.trust_env = False  # no proxy for loopback

    def send(self, command, **body):
        answer = self.http.post(f"{self.address}/{command}", json=body, timeout=120)
        assert answer.ok, answer.text
        return answer.json()["value"]

    def devtools(self, command, **parameters):
        return self.send("goog/cdp/execute", cmd=command, params=parameters)

    def run(self, script):
        """The value that a function's body returns, awaited if it is a promise."""
        return self.send("execute/sync", script=script, args=[])

    def open(self, address, width=1280, theme="light"):
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.devtools("Emulation.setDeviceMetricsOverride", **screen)
        self.send("url", url=address)
        self.style("* { transition: none !important }")
        self.run(f"Object.assign(document.documentElement.dataset, {{theme: '{theme}', mode: '{theme}'}})")
        self.run("return window.MathJax?.startup?.promise?.then(() => document.fonts.ready).then(() => null)")

    def style(self, rule):
        self.run(f"document.head.insertAdjacentHTML('beforeend', '<style>{rule}</style>')")

    def click(self, selector):
        self.send(f"{self._find(selector)}/click")

    def type(self, selector, text):
        self.send(f"{self._find(selector)}/value", text=text)

    def text(self, selector):
        answer = self.http.get(f"{self.address}/{self._find(selector)}/text", timeout=120)
        return answer.json()["value"]

    def _find(self, selector):
        (element,) = self.send("element", using="css selector", value=selector).values()
        return f"element/{element}"

    def errors(self):
        """What the console has shown since the last call."""
        return [one["message"] for one in self.send("se/log", type="browser") if one["level"] == "SEVERE"]

    def screenshot(self):
        return base64.b64decode(self.devtools("Page.captureScreenshot")["data"])


@contextmanager
def chromium():
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            port = next(
                found[1]
                for line in driver.stdout
                if (found := re.search(r"successfully on port (\d+)", line))
            )
            browser = Browser(f"http://127.0.0.1:{port}")
            options = {"args": FLAGS} | ({"binary": path} if (path := shutil.which("chromium")) else {})
            wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
            wanted["timeouts"] = {"implicit": 60_000, "script": 120_000}
            session = browser.send("session", capabilities={"alwaysMatch": wanted})["sessionId"]
            browser.address += f"/session/{session}"
            try:
                yield browser
            finally:
                browser.http.delete(browser.address, timeout=60)
        finally:
            driver.terminate()
