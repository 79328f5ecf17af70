"""Recompute the run that the site shows: `python -m web.references OUT [RUN]`.

The shipped runs are copied to OUT, and the default run goes there by way of `verify`, so that its recomputed rows
replace the stored ones. A user's RUN takes the place of the shipped run of its profile.
"""

import shutil
import sys
from pathlib import Path

from relcomp.commands.results import claims, open_run
from relcomp.commands.terminal import cores
from relcomp.commands.verify import verify
from relcomp.pipeline.ledger import differences
from relcomp.runs.folder import REFERENCE, Run, reference


def replaced_profile(run: Run) -> str:
    """The reference run whose place this run takes."""
    if run.profile not in ("authors", "original", "paper") or differences(run):
        raise ValueError(
            f"{run.path} is not a run of the profile authors, original or paper with the paper's task; "
            "`relcomp figures --run` draws any run"
        )
    return "authors" if run.profile == "original" else run.profile


def banner(run: Run) -> str:
    """What each page says of a user's run, since the prose was written for the shipped one."""
    profile = replaced_profile(run)
    ours = {claim["id"]: claim["verdict"] for claim in claims(reference(profile))["claims"]}
    changed = [
        f"*{claim['id']}* {claim['verdict']} (reference: {ours[claim['id']]})"
        for claim in claims(run)["claims"]
        if claim["verdict"] != ours[claim["id"]]
    ]
    said = "Its verdicts are those that the prose was written for."
    if changed:
        said = f"Its verdicts differ from those that the prose was written for: {'; '.join(changed)}."
    return f"The numbers of the profile `{profile}` come from your own run; all others are still the reference's. {said}"


def recompute_references(out: Path, run: Run) -> None:
    """Write the reference runs into the new folder `out`, with `run`, recomputed, in the place of one."""
    place = out / replaced_profile(run)
    shutil.copytree(REFERENCE, out)
    shutil.rmtree(place)
    found = verify(run, out=place, jobs=cores(None))
    if not found.ok:
        raise ValueError(f"{run.path} does not verify: {'; '.join(found.problems)}")


def prepare_site(out: str, run: str = "") -> None:
    """The first step of `make paper`. It prints the banner, if there is a run of the user's."""
    try:
        source = open_run(run or reference())
        print(banner(source) if run else "")
        recompute_references(Path(out), source)
    except (ValueError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    prepare_site(*sys.argv[1:])
