"""Run pages into `_build/site`, for Quarto to render: `python -m web.build [PAGE | --watch]`. The Makefile does the rest."""

import gc
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import altair as alt
import vl_convert
from nbdev.doclinks import nbglob

from relcomp.report.prose import OWN_RUN
from web.pages import render, staged

STAGE = Path("_build/site")
LIBRARIES = ["altair", "jupytext", "nbdev.processors", "pytest", "sklearn.linear_model", "torch._dynamo"]


def saved() -> dict[Path, float]:
    """Each page, and when it was last saved."""
    return {
        page: page.stat().st_mtime for page in [Path("paper/paper.qmd"), *sorted(nbglob("nbs", as_path=True))]
    }


def stage_assets(with_front_page: bool) -> None:
    """Vega and, with the front page, what its live model loads."""
    vega = vl_convert.javascript_bundle(
        "window.vegaEmbed = vegaEmbed;", alt.SCHEMA_VERSION.rpartition(".")[0]
    )
    (STAGE / "assets/vega.js").write_text(vega, encoding="utf-8")
    if with_front_page:
        from web.live import stage_live  # which imports torch

        stage_live(STAGE / "assets/live")


def run(pages: list[Path], *imported: str) -> str:
    """Run each page in a process of its own, forked from one that has the imports done, and list those that fail."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([*LIBRARIES, *imported])
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 4), context, gc.freeze, max_tasks_per_child=1) as pool:
        running = {page: pool.submit(render, page, STAGE, os.environ.get(OWN_RUN, "")) for page in pages}
        for page, done in running.items():
            print(page, getattr(done.exception(), "__cause__", "ran"), flush=True)
    return "\n".join(
        f"{page} failed: {done.exception()!r}" for page, done in running.items() if done.exception()
    )


def watch() -> None:
    """Run the pages that are newer than their last run. Each imports the package afresh, and so sees the latest export."""
    seen = {page: staged(page, STAGE).stat().st_mtime for page in saved() if staged(page, STAGE).exists()}
    while True:
        if edited := {page: when for page, when in saved().items() if when > seen.get(page, 0)}:
            seen |= edited
            run(list(edited))
        time.sleep(0.3)


if __name__ == "__main__":
    stage_assets(with_front_page=sys.argv[1:] in ([], ["--watch"], ["nbs/index.ipynb"]))
    if sys.argv[1:] == ["--watch"]:
        watch()
    elif sys.argv[1:]:
        render(Path(sys.argv[1]), STAGE)
    elif failed := run(list(saved()), "web.pages", "relcomp.commands.figures"):
        sys.exit(failed)
