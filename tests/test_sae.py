"""What `train_sae` refuses, and the places that it must work in."""

import colorsys

import numpy as np
import pandas as pd
import pytest
import torch
from numba.core import caching
from scipy import sparse

import relcomp
from relcomp.sae.lanes import kernel
from relcomp.sae.trainer import SAERecipe, without_denormals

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
