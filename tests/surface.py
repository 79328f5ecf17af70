"""What a program can rely on, as one line a fact. Run as a script, it prints the lines of the relcomp that it imports."""

import inspect
import json
import sys
import tomllib
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
import typer

import relcomp
from relcomp.commands.cli import app, main
from relcomp.commands.results import shipped
from relcomp.report.registry import PROFILE_NAMES

METHODS = {
    "Run": ["table"],
    "Addresses": ["encode", "decode"],
    "SAE": ["encode", "decode", "to_bytes", "from_bytes"],
}
FINISHED = Path(__file__).parent / "data/released/finished"


def calls():
    things = {name: getattr(relcomp, name) for name in relcomp.__all__}
    things |= {f"{kind}.{name}": getattr(things[kind], name) for kind in METHODS for name in METHODS[kind]}
    things["model"] = relcomp.open_model(FINISHED).forward
    for name, thing in things.items():
        yield f"call {name}"
        for place, p in enumerate(inspect.signature(thing).parameters.values()):
            where = "by keyword" if p.kind == p.KEYWORD_ONLY else f"at {place}"
            default = "a function" if inspect.isfunction(p.default) else repr(p.default)
            needed = p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            yield f"call {name} {p.name} {where} " + ("required" if needed else f"= {default}")


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        for p in command.params:
            for flag in [f"argument {arguments.index(p)}"] if p in arguments else p.opts:
                yield f"command {name} {flag} " + ("required" if p.required else f"= {p.default!r}")


def leaves(value, path):
    """(path, value) for all that a JSON value holds. The objects in a list share a path."""
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}")
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for inner in value:
            yield from leaves(inner, f"{path}[]")
    else:
        yield path, value


def settings():
    for profile in PROFILE_NAMES:
        for path, value in leaves(tomllib.loads(relcomp.config(profile)), profile):
            yield f"setting {path} = {value!r}"


def printed(*arguments):
    with patch.object(sys, "argv", ["relcomp", *map(str, arguments)]), redirect_stdout(StringIO()) as out:  # noqa: SIM117
        with suppress(SystemExit):
            main()
    return json.loads(out.getvalue())


def audited():
    rng = np.random.default_rng(0)
    a, b = rng.integers(4, size=(2, 800))
    codes = np.hstack([np.eye(4)[a], np.eye(4)[b]]).astype(np.float32)
    x = codes @ rng.normal(size=(8, 12)) + 0.01 * rng.normal(size=(800, 12))
    return relcomp.audit(x, {"a": a, "b": b}, ["a", "b"], codes=codes)


def keys():
    ledger, verified = (
        printed("claims", "--json"),
        printed("verify", "--run", FINISHED, "--jobs", 1, "--json"),
    )
    outputs = {
        "claims": ledger,
        "verify": dict.fromkeys(verified),
        "audit": audited(),
        "bench": json.loads((relcomp.reference().path.parent / "bench.json").read_bytes()),
    }
    for name, output in outputs.items():
        yield from (f"json {path}" for path, _ in leaves(output, name))
    yield from (f"ledger {row['id']}" for row in ledger["claims"] + ledger["values"])


def columns():
    for profile in shipped():
        run = relcomp.reference(profile)
        yield from (f"column {profile} {name} {column}" for name in run.tables for column in run.table(name))


def surface():
    return {line for part in (calls, flags, settings, keys, columns) for line in part()}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
