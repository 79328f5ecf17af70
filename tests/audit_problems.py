"""Problems for the audit whose answers are known. Sizes are squared lengths, in units of the noise's variance in one dimension."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from relcomp.auditing.dependence import find_units
from relcomp.auditing.latents import Detectors, judge_latent, random_codes
from relcomp.auditing.statistics import PairGrid, probe_held_out
from relcomp.auditing.verdicts import Design, choose_held_out, judge_activations
from relcomp.circuit.linear_fits import Floats, Labels, one_hot
from relcomp.formats.encoder import top_k
from relcomp.sae.latent_scores import parts_dictionary


@dataclass(frozen=True)
class Problem:
    first: float = 0  # the size of the first factor's vectors
    second: float = 0
    own: float = 0  # the size of each pair's own vector
    levels: tuple[int, int] = (12, 5)
    rows: int = 3_000
    width: int = 64
    labels: str = "balanced"  # or skewed, correlated, nested
    noise: str = "even"  # or loud, uneven, heavy, shared
    prompt_rows: int = 2  # with shared noise, the rows that a prompt has
    prompts: str = "named"  # as the group; or listed in a column, or unlisted
    latents: str = "parts"  # or pairs (as well as parts), untrained
    faint: float = 0  # the most that a latent fires where it shouldn't
    seed: int = 0


def draw_labels(p: Problem, rng: np.random.Generator) -> tuple[Labels, Labels]:
    """Skewed labels follow Zipf's law, and correlated ones agree nine times in ten."""
    first, second = np.divmod(np.arange(p.levels[0] * p.levels[1]), p.levels[1])
    agree = first % min(p.levels) == second % min(p.levels)
    weights = {
        "balanced": np.ones(len(first)),
        "skewed": 1 / ((first + 1) * (second + 1)),
        "correlated": np.where(agree, 0.9 / agree.sum(), 0.1 / (~agree).sum()),
        "nested": 1.0 * agree,
    }[p.labels]
    least = 5 * (weights > 0)
    counts = least + rng.multinomial(max(p.rows - least.sum(), 0), weights / weights.sum())
    pair = rng.permutation(np.repeat(np.arange(len(first)), counts))
    return first[pair], second[pair]


def draw_noise(p: Problem, pair: Labels, rng: np.random.Generator) -> tuple[Floats, Labels]:
    """The noise, and each row's prompt."""
    noise = rng.standard_normal((len(pair), p.width), np.float32)
    if p.noise == "loud":
        noise[:, 7] *= 1_000
    elif p.noise == "uneven":
        spectrum = 1 / np.arange(1, p.width + 1)
        noise *= np.sqrt(spectrum / spectrum.mean())
    elif p.noise == "heavy":
        noise *= np.sqrt(3 / rng.chisquare(5, size=(len(pair), 1)))
    elif p.noise == "shared":
        place = pd.Series(pair).groupby(pair).cumcount().to_numpy() // p.prompt_rows
        prompt = np.unique(pair * len(pair) + place, return_inverse=True)[1]
        shared = rng.standard_normal((prompt.max() + 1, p.width), np.float32)
        return 0.6 * noise + 0.8 * shared[prompt], prompt
    return noise, np.arange(len(pair))


def draw_codes(p: Problem, first: Labels, second: Labels, rng: np.random.Generator) -> sparse.csr_array:
    codes = parts_dictionary(first, second)
    if p.latents == "pairs":
        pairs = one_hot(first * p.levels[1] + second, p.levels[0] * p.levels[1])
        codes = sparse.hstack([codes, pairs], format="csr")
    codes.data = rng.uniform(1, 2, codes.nnz) * (rng.random(codes.nnz) > 0.02)
    stray = sparse.random_array(codes.shape, density=min(0.3, 20 / codes.shape[1]) * bool(p.faint), rng=rng)
    return sparse.csr_array(codes + p.faint * stray)


def plant(p: Problem) -> tuple[Floats, pd.DataFrame, sparse.csr_array]:
    """The activations, their labels, and their codes."""
    rng = np.random.default_rng(p.seed)
    first, second = draw_labels(p, rng)
    pair = first * p.levels[1] + second
    u, v, w = (
        np.sqrt(size / p.width) * rng.standard_normal((*shape, p.width))
        for size, shape in ((p.first, (p.levels[0], 1)), (p.second, (1, p.levels[1])), (p.own, p.levels))
    )
    noise, prompt = draw_noise(p, pair, rng)
    x = noise + (u + v + w + 1).reshape(-1, p.width).astype(np.float32)[pair]
    table = pd.DataFrame(
        {"who": first, "how": second} | ({} if p.prompts == "unlisted" else {"prompt": prompt})
    )
    if p.latents == "untrained":
        return (
            x,
            table,
            sparse.csr_array(top_k(8)(torch.from_numpy(x @ rng.normal(size=(p.width, 1_024)))).numpy()),
        )
    return x, table, draw_codes(p, first, second, rng)


def verdicts_on(p: Problem) -> dict[str, str]:
    """The audit's three verdicts, without its other measures."""
    (x, table, codes), rng = plant(p), np.random.default_rng([p.seed, 1])
    grid, pair = PairGrid.of(table.who.to_numpy(), table.how.to_numpy())
    if p.prompts == "named":
        unit = table.prompt.to_numpy()
    else:
        unit, _ = find_units(x, pair, grid, np.arange(len(x)), table.drop(columns=["who", "how"]))
    design = Design(("who", "how"), grid, pair, unit, choose_held_out(pair, unit, rng))
    found = judge_activations(x, design, probe_held_out(x, design.pair, design.held), rng)
    detectors = Detectors(codes, design, np.flatnonzero(~design.held))
    found["latent"] = judge_latent(detectors, random_codes(x, codes, rng), rng)
    return {question: finding.verdict for question, finding in found.items()}


YES, NO, UNSURE = {"yes"}, {"no"}, {"can't tell"}
THERE, NOTHING = {"yes", "in part"}, NO | UNSURE
UNLISTED = Problem(noise="shared", prompt_rows=10, prompts="unlisted")
CASES = {  # with the verdicts that are accepted on the pair, the sum and the latent
    "a clean sum": (Problem(1e4, 1e4), YES, YES, NO),
    "a very noisy sum": (Problem(2, 2), THERE, YES, NO),
    "a direction and a latent for each pair": (Problem(own=100, latents="pairs"), YES, NO, YES),
    "the same, with faint firing elsewhere": (Problem(own=100, latents="pairs", faint=0.3), YES, NO, YES),
    "no second factor": (Problem(100), NO, NO, NO),
    "no second factor, correlated labels": (Problem(100, levels=(6, 6), labels="correlated"), NO, NO, NO),
    "a loud factor on a direction for each pair": (Problem(1e5, own=100), YES, NO, NO),
    "one factor nested in the other": (Problem(100, 100, labels="nested"), UNSURE, UNSURE, UNSURE),
    "a sum, with one dimension of enormous noise": (Problem(100, 100, noise="loud"), YES, YES, NO),
    "pure noise": (Problem(), NO, NO, NO),
    "pure noise, in prompts that aren't listed": (UNLISTED, NOTHING, NOTHING, NO),
    "a sum, and an untrained dictionary": (Problem(1e4, 1e4, latents="untrained"), YES, YES, NOTHING),
    "pure noise on a 2 × 2 grid": (Problem(levels=(2, 2), rows=200), NOTHING, NOTHING, NOTHING),
    "a direction for each pair of a 2 × 2 grid": (Problem(own=100, levels=(2, 2), rows=200), YES, NO, NO),
    "pure noise, 300 rows of 4,096 dimensions": (Problem(rows=300, width=4_096), NOTHING, NOTHING, NOTHING),
}
