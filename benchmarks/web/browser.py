"""Serving a folder on this machine, and opening its pages in headless Chromium."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def serving(folder: Path) -> Iterator[tuple[Page, str]]:
    """Yield a blank page, and the folder's address."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder)) as server,
        sync_playwright() as driver,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with driver.chromium.launch(executable_path=shutil.which("chromium")) as browser:
                yield browser.new_page(), f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
