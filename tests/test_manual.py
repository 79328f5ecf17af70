"""The commands and examples of the README and the manual, run in order in an empty folder."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
from conftest import ROOT

import relcomp
import relcomp.reproducing

PAGES = ["README.md", *(f"nbs/guide/{name}.ipynb" for name in ("rebuild", "change", "audit", "contributing"))]
BLOCK = re.compile(r"^```\{?\.?(\w+)(.*?)\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Started(Exception):
    """A slow example got past every check, to where its long work would begin."""


def blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    if page.endswith(".ipynb"):
        text = "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])
    return BLOCK.findall(text)


def cut_short(patch):
    import dask_jobqueue

    def stop(*_):
        raise Started

    def script(cluster, jobs):
        assert "--nthreads 1" in cluster.job_script()

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = dask_jobqueue.SLURMCluster
    patch.setattr(relcomp.reproducing, "executor", stop)
    patch.setattr(
        relcomp.reproducing.language, "check_model", lambda name: None
    )  # the tests download nothing
    patch.setattr(cluster, "scale", lambda self, n=None, jobs=0: script(self, jobs) if jobs else None)
    patch.setattr(
        dask_jobqueue, "SLURMCluster", lambda **options: cluster(**options, scheduler_options=local)
    )


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch, main):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/data/hooked_transformer.pt", "theirs.pt")
    names, found = {}, blocks(page)
    assert found
    for language, marks, body in found:
        with monkeypatch.context() as patch:
            if slow := "slow" in marks:
                cut_short(patch)
            if language == "toml":
                (tmp_path / re.search('filename="(.+)"', marks)[1]).write_text(body)
            elif language == "python" and slow:
                with pytest.raises(Started):
                    exec(body, names)
            elif language == "python":
                exec(body, names)
            for words in filter(
                None,
                (
                    shlex.split(line.partition(" > ")[0], comments=True)
                    for line in body.splitlines()
                    if language == "bash"
                ),
            ):
                if words[0] == "make":
                    subprocess.run(
                        ["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True
                    )
                elif words[0] == "source":
                    assert (ROOT / words[1]).is_file()
                elif words[1] == "reproduce" and slow:
                    with pytest.raises(Started):
                        main(*words[1:])
                else:
                    status, _, errors = main(
                        *words[1:], *["--jobs", 1] * (words[1] in ("reproduce", "verify"))
                    )
                    assert (words[0], status) == ("relcomp", 0), errors
