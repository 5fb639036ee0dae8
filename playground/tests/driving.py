"""The built site in a real Chromium, as a user drives it."""

import json
import shutil
import zlib
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

TABS = ("Normal form", "Shapes", "Graph", "Run", "Kernels", "Passes", "Compare")
PATIENCE = 120_000  # Milliseconds, for a busy machine.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=PATIENCE)


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


def fragment(data, version=1):
    """A link's end, made as docs/playground.md describes it, from fields or from bytes."""
    packed = zlib.compress(data if isinstance(data, bytes) else json.dumps(data).encode(), 9)
    return f"#v{version}={urlsafe_b64encode(packed).decode().rstrip('=')}"


class Site:
    """A tab. It notes every error on the console, and every request to another host."""

    def __init__(self, context, url):
        self.url, self.page, self.faults = f"{url}/", context.new_page(), []
        self.page.set_default_timeout(PATIENCE)
        context.on("console", self._logged)
        context.on("request", self._requested)
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.result = self.page.locator("#result")
        self.failure = self.page.locator("#failure")
        self.notice = self.page.locator("#notice")

    def _logged(self, message):
        if message.type in ("error", "warning"):
            self.faults.append(message.text)

    def _requested(self, request):
        if urlsplit(request.url.removeprefix("blob:")).netloc != urlsplit(self.url).netloc:
            self.faults.append(f"requested {request.url}")

    def visit(self, end=""):
        """Go to an address. In a page that is open already, Python stays as it is."""
        self.page.evaluate("document.querySelector('#view')?.setAttribute('aria-busy', 'true')")
        self.page.goto(self.url + end)
        return self.settle()

    def open(self, **work):
        return self.visit(fragment(work))

    def reload(self):
        self.page.reload()
        return self.settle()

    def settle(self):
        self.page.wait_for_function("() => !document.querySelector('[aria-busy=true]')")
        return self

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()
        return self.settle()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()
        return self.settle()

    def editor(self, field="script"):
        return self.page.locator(f"#{field} .cm-content")

    def write(self, text, field="script"):
        self.editor(field).click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(text)
        return self.settle()

    def hints(self, field="script"):
        return self.page.locator(f"#{field} .hint").all_text_contents()

    def rows(self):
        rows = self.result.locator("tbody tr").all()
        return [row.locator("th, td").all_inner_texts() for row in rows]
