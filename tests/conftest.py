import os
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

ROOT = Path(__file__).parent.parent
RELCOMP = str(Path(sys.executable).with_name("relcomp"))
TINY = ROOT / "tests/data/released/tiny.toml"
os.environ.pop("RELCOMP_RUN", None)
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def cli(*args, **options):
    """Run the installed command."""
    return subprocess.run([RELCOMP, *map(str, args)], capture_output=True, text=True, timeout=400, **options)


def tables(folder):
    return {path.name: path.read_bytes() for path in (Path(folder) / "tables").glob("*.csv")}


def contents(folder):
    """All that lies in a folder: each file's bytes, and None for a folder."""
    paths = [path for path in Path(folder).rglob("*") if path.name not in (".lock", ".relcomp-lock")]
    return {path.relative_to(folder): path.read_bytes() if path.is_file() else None for path in paths}


@pytest.fixture
def main(monkeypatch, capsys):
    """The command line in this process, which spares importing torch again: (status, output, errors)."""
    from relcomp.commands.cli import main

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["relcomp", *map(str, args)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def refused(main):
    """Assert that a command stops with status 2 and one line that holds the cause."""

    def check(cause, *args):
        status, out, errors = main(*args)
        assert (status, out, errors.count("\n")) == (2, "", 1), errors
        assert cause in errors

    return check


def shared_run(tmp_path_factory, name, **arguments):
    """One unbroken run, shared by all test processes. Copy it before changing it."""
    import relcomp

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(f"{folder}.lock"):
        relcomp.reproduce(folder, **arguments)
    return folder


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    return shared_run(tmp_path_factory, "smoke", profile="smoke")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A run with every kind of stage that smoke has, at a fraction of its cost."""
    return shared_run(tmp_path_factory, "tiny", config=TINY)


@pytest.fixture
def folder(tiny, tmp_path):
    """A copy of the tiny run, to change."""
    return shutil.copytree(tiny, tmp_path / "run")


# The built site, in real Chromium.
SITE = ROOT / "_site"
CHROMIUM = os.environ.get("CHROMIUM") or next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
needs_site = pytest.mark.skipif(
    not os.environ.get("CI") and not (CHROMIUM and SITE.exists()),
    reason="needs Chromium on PATH, and the site from `make paper`",
)


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def base():
    """The checkout is the server's root, so the site lies under /_site/."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=ROOT)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/_site/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    assert CHROMIUM, "CI needs Chromium"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser, base):
    """Open a page and wait for its charts. Any error or outside request fails the test."""
    from playwright.sync_api import expect

    page, problems = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.route(
        lambda url: url.startswith("http") and not url.startswith(base),
        lambda route: (problems.append(route.request.url), route.abort()),
    )
    page.fetched, page.problems = [], problems
    page.on("request", lambda request: page.fetched.append(request.url))

    def go(name, width=1280):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(name if ":" in name else base + name)
        expect(
            page.locator(".chart:visible:not([data-drawn]), main table:not(.scroll > table)")
        ).to_have_count(0)
        return page

    yield go
    page.close()
    assert problems == []
