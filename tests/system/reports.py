"""Helpers for the tests of the reports: a browser, and fake run folders that would be slow to produce."""

import contextlib
import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def chromium():
    """The system's Chromium, which can resolve no host."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    flags = ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield browser
        browser.close()


@contextlib.contextmanager
def opened(browser, folder: Path, fragment="", **options):
    """Opens the folder's report, and asserts that it logs nothing, raises nothing and loads no other file."""
    address = (folder / "report.html").as_uri()
    context = browser.new_context(offline=True, viewport={"width": 1440, "height": 900}, **options)
    page = context.new_page()
    events = []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(error.stack))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(address) or events.append(request.url))
    try:
        page.goto(address + fragment)
        assert events == []
        yield page
        assert events == []
    finally:
        context.close()


def cell(page, combination):
    return page.locator("#matrix").get_by_label(f"{combination['status']}: {combination['id']}").first


def open_cell(page, combination):
    cell(page, combination).click()
    panel = page.locator("#panel")
    assert panel.locator("h2").text_content() == combination["id"]
    return panel


def fake_entry(case="net", status="pass", seed=0, layout=None, tap=None, **fields):
    """An entry of run.json."""
    layout = layout or {}
    name = f"{case}/seed={seed},dtype=float32,batch=1" + "".join(f",{k}={v}" for k, v in layout.items())
    measured = status in ("pass", "xfail", "diverged", "xpass")
    kinds = ("unaligned", "missing", "inconclusive")
    first = None
    if status in ("diverged", "xfail"):
        first = {"tap": tap or "blocks.0.attn", "sample": 0, "ranks": [0], "noise_ratio": 500.0}
        first |= {"relative_error": 0.1, "kind": "logic", "detail": "it is far off", "in_twin": False}
    return {
        "id": name,
        "case": case,
        "preset": "default",
        "seed": seed,
        "dtype": "float32",
        "batch": 1,
        "padding": "keep",
        "patch": "none",
        "layout": layout,
        "status": status,
        "seconds": 0.25,
        "reason": None if status == "pass" else f"the reason for {status}",
        "taps": {"compared": 9, **dict.fromkeys(kinds, 0)} if measured else None,
        "uncompared": {kind: [] for kind in kinds} if measured else None,
        "noise_ratio": 1 + seed / 1000 if measured else None,
        "first_divergence": first,
        **dict.fromkeys(("inferred", "python", "activations", "reference", "oracle", "twin")),
        "rerun": shlex.join(["lockstep", "run", f"cases/{case}.yaml", "--only", name]),
        **fields,
    }


def write_run(folder: Path, combinations, **fields) -> Path:
    folder.mkdir(exist_ok=True)
    record = {"schema": 1, "environment": {}, "stopped": None, "seconds": 3.0, "combinations": combinations}
    (folder / "run.json").write_text(json.dumps(record | fields))
    return folder
