"""What `train_sae` refuses, the places that it must work in, and new architectures."""

import colorsys
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT
from execnb.nbio import mk_cell, new_nb, read_nb, write_nb
from numba.core import caching
from scipy import sparse

import relcomp
from relcomp.commands.convert import as_jumprelu
from relcomp.runs.torch_state import without_denormals
from relcomp.sae_engine.int8_screen import VNNI
from relcomp.sae_engine.simd import kernel
from relcomp.sae_engine.step import codes_of
from relcomp.sae_engine.trainer import SAERecipe, SAETrainer

X = np.random.default_rng(0).integers(-9, 10, size=(40, 6)).astype(np.float32)


def with_one(value):
    x = X.astype(np.float64)
    x[7, 2] = value
    return x


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"activations": with_one(np.nan)}, "NaN or infinity, first in row 7"),
        ({"activations": with_one(-np.inf)}, "NaN or infinity, first in row 7"),
        ({"activations": with_one(1e30)}, "rescale"),
        ({"activations": 1e-25 * X}, "rescale"),
        ({"activations": X[0]}, r"shape \(6,\)"),
        ({"activations": X[None]}, r"shape \(1, 40, 6\)"),
        ({"activations": X[:0]}, r"shape \(0, 6\)"),
        ({"activations": X[:1]}, "two or more rows"),
        ({"activations": X[:, :0]}, r"shape \(40, 0\)"),
        ({"activations": 1j * X}, "real numbers"),
        ({"activations": [[1.0, 2.0], [3.0]]}, "real numbers"),
        ({"activations": sparse.csr_array(X)}, "dense array"),
        ({"activations": "x.npy"}, "dense array"),
        ({"k": 9}, "between 1 and the width"),
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"width": -1}, "width must be"),
        ({"steps": True}, "steps must be"),
        ({"seed": -1}, "seed must be"),
        ({"architecture": "Other"}, "no SAE architecture 'Other'"),
    ],
)
def test_a_mistake_is_refused_in_one_line_before_any_step(change, words):
    with pytest.raises(ValueError, match=words) as caught:
        relcomp.train_sae(**{"activations": X, "width": 8, "k": 2, "steps": 10**9} | change)
    assert "\n" not in str(caught.value)


def trained(x):
    return relcomp.train_sae(x, np.int64(8), 2, steps=5).to_bytes()


def test_every_form_of_the_same_numbers_gives_the_same_sae():
    tensors = torch.tensor(X).bfloat16(), torch.tensor(X, requires_grad=True), torch.tensor(X).int()
    arrays = X.tolist(), pd.DataFrame(X), X.astype(">f8"), X[::-1].copy()[::-1], np.broadcast_to(X, X.shape)
    assert {trained(x) for x in (*tensors, *arrays)} == {trained(X)}


def test_torchs_modes_change_nothing():
    expected = trained(X)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            assert trained(torch.tensor(X.tolist())) == expected
        sae = relcomp.SAE.from_bytes(expected)
        assert sae.to_bytes() == expected
        assert sae.decode(sae.encode(torch.ones(3, 6))).shape == (3, 6)
    finally:
        torch.set_default_dtype(torch.float32)


def test_denormals_are_left_as_they_were():
    def flushed():
        return (torch.tensor(1e-30) * 1e-10).item() == 0

    with without_denormals():
        inside = flushed()
        trained(X)
        assert flushed() == inside
    assert not flushed()


def test_the_default_architecture_leaves_a_recipes_record_as_released():
    assert "architecture" not in SAERecipe().model_dump()


def test_a_kernel_compiles_with_nowhere_to_keep_its_code(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    compiled = kernel(colorsys.rgb_to_yiq)
    assert compiled(1.0, 0.0, 0.0) == pytest.approx(colorsys.rgb_to_yiq(1, 0, 0))
    assert compiled.stats.cache_path is None


@pytest.fixture
def gated(monkeypatch):
    """An architecture with a layer and a rule of its own."""
    monkeypatch.setattr("relcomp.sae.batchtopk.SAE_CLASSES", {})

    class Gated(relcomp.SAE):
        architecture = "Gated"

        def __init__(self, d_in, width, seed=0):
            super().__init__(d_in, width, seed)
            self.gain = torch.nn.PReLU(width, init=1.0)

        def pre(self, x):
            return -self.gain(-super().pre(x))

        def keep(self, pre, k):
            return pre.relu() * (pre >= pre.topk(k).values[..., -1:])

        def encode(self, x):
            return self.keep(self.pre(x), 2)

    return Gated


def test_an_architecture_with_its_own_layer_resumes_and_keeps_its_rule(gated):
    settings = X, 32, 2, SAERecipe(steps=20, warmup=0, batch=16, architecture="Gated")
    whole, first = SAETrainer(*settings), SAETrainer(*settings)
    whole.advance(20)
    first.advance(7)
    second = SAETrainer(*settings, saved=first.save())
    second.advance(20)
    assert second.save() == whole.save() and (whole.sae().gain.weight != 1).any()
    read = relcomp.SAE.from_bytes(whole.sae().to_bytes())
    assert type(read) is gated and np.diff(codes_of(read, X).indptr).max() == 2


def test_an_encoder_that_saelens_lacks_is_not_converted(gated):
    with pytest.raises(ValueError, match="no counterpart"):
        as_jumprelu(gated(4, 8))


USE_IT = """
import pathlib, numpy as np
from nbdev.export import nb_export

for notebook in pathlib.Path("nbs/3_sae").iterdir():
    nb_export(notebook)

import relcomp

assert pathlib.Path(relcomp.__file__).parent.parent == pathlib.Path.cwd()
run = relcomp.reproduce("run", config="nested.toml")
file = run.path / "saes/address_head-w16-k2-s0.safetensors"
assert type(relcomp.SAE.from_bytes(file.read_bytes())).__module__ == "relcomp.sae.nested"
assert len(run.table("saes")) == 1

rng = np.random.default_rng(0)
labels = {"a": rng.integers(3, size=300), "b": rng.integers(3, size=300)}
assert relcomp.audit(rng.normal(size=(300, 8)), labels, ["a", "b"], sae=file)["sae"]["latents"] == 16
"""
SMALL = """
profile = "smoke"
model = { d_model = 16, d_head = 8 }
training = { steps = 20 }
prompts = { validation = 200, test = 200, fit = 300, sae = 400, readout_steps = 20 }
sweep = { sites = ["address_head"], sizes = [[16, 2]], seeds = [0] }
"""


def test_an_architecture_takes_one_notebook_and_one_line(tmp_path):
    """We do just what the guide says, to a copy of the package."""
    guide = [cell.source for cell in read_nb(ROOT / "nbs/guide/new_sae.ipynb").cells]
    (definition,) = (cell for cell in guide if "class Nested" in cell)
    line, setting = re.findall(r"```\w+\n(.*?)\n```", guide[-1], re.DOTALL)

    shutil.copytree(ROOT / "relcomp", tmp_path / "relcomp")
    shutil.copy(ROOT / "settings.ini", tmp_path)
    (folder := tmp_path / "nbs/3_sae").mkdir(parents=True)
    cells = ["#| default_exp sae.nested", f"#| export\n{definition}"]
    write_nb(new_nb([mk_cell(cell) for cell in cells]), folder / "nested.ipynb")
    model = read_nb(ROOT / "nbs/3_sae/10_batchtopk.ipynb")
    for cell in model.cells:
        cell.source = re.sub(r"^MODULES: .*", line, cell.source, flags=re.MULTILINE)
    write_nb(model, folder / "10_batchtopk.ipynb")
    (tmp_path / "nested.toml").write_text(f"{SMALL}{setting}\nsteps = 100\n")

    subprocess.run([sys.executable, "-c", USE_IT], cwd=tmp_path, check=True)


ON_AVX2 = """
from execnb.nbio import read_nb
from relcomp.sae_engine import int8_screen

assert int8_screen.HAS_INTEGER_PRODUCT and not int8_screen.VNNI
for cell in read_nb("nbs/sae_engine/04_step.ipynb").cells:
    if cell.cell_type == "code":
        exec(cell.source)
"""


@pytest.mark.skipif(not VNNI, reason="without VNNI, the notebooks already test the 16-bit screen")
def test_the_fast_step_is_the_plain_step_on_a_laptops_instructions():
    capped = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt"}
    subprocess.run([sys.executable, "-c", ON_AVX2], cwd=ROOT, env=os.environ | capped, check=True)
