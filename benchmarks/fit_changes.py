"""Fit the judge of changes and write langmem_tools/ranking/change/weights.npz.

python -m benchmarks.fit_changes
"""

import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier

from benchmarks.change_data import (
    ASIDE,
    CHANGE,
    COMPATIBLE,
    END,
    SCENARIOS,
    VALUE,
    Block,
    Store,
    draw_store,
    read_blocks,
    read_scenario,
    voiced,
)
from langmem_tools.embedding import resolve_embedder
from langmem_tools.ranking.change.evidence import Lens, find_pairs, nearest_earlier
from langmem_tools.ranking.change.judge import WEIGHTS, Network

Embed = Callable[[Sequence[str]], np.ndarray]

KIND_DIMENSIONS = 128
ROUNDS, FOLDS, STORES_A_FOLD = 3, 4, 40
NETWORKS, UNITS = 3, 32
# The scenarios are few, but they alone are whole stores written as such.
SCENARIO_WEIGHT = 4


class Examples(NamedTuple):
    evidence: np.ndarray
    labels: np.ndarray


def main() -> None:
    np.savez_compressed(WEIGHTS, **fit(remembering_embedder()))
    print(f"Wrote {WEIGHTS}")


def remembering_embedder() -> Embed:
    embedder, known = resolve_embedder(None), {}

    def embed(texts: Sequence[str]) -> np.ndarray:
        # One at a time, as a save does: the quantised model's vectors vary with their batch.
        for text in set(texts) - known.keys():
            known[text] = embedder.embed_memories([text])[0].vectors[0]
        return np.array([known[text] for text in texts], np.float32)

    return embed


def fit(embed: Embed) -> dict[str, np.ndarray]:
    blocks = read_blocks()
    lens = fit_lens(blocks, embed)
    scenarios = [(read_scenario(path), lens) for path in sorted(SCENARIOS.glob("*.json"))]
    stores = [*drawn_stores(blocks, embed), *scenarios * SCENARIO_WEIGHT]
    parts = {
        "lens": lens,
        "built_in": fit_network(examples(stores, embed)),
        "any": fit_network(examples([(store, None) for store, _ in stores], embed)),
    }
    return {
        f"{name}.{field}": array.astype(np.float16)
        for name, part in parts.items()
        for field, array in part._asdict().items()
    }


def fit_lens(blocks: Sequence[Block], embed: Embed) -> Lens:
    """Linear discriminants between the kinds of fact, and a ridge regression for each trait."""
    rows = [
        (voiced(wording, voice), block.kind, line.role, block.has_one_value)
        for block in blocks
        for line in block.lines
        for wording in line.wordings
        for voice in ("terse", "user")
    ]
    texts, kinds, roles, has_one_value = map(np.array, zip(*rows, strict=True))
    vectors = embed(texts.tolist())

    own = np.isin(roles, (VALUE, CHANGE, END))
    names, kind = np.unique(kinds[own], return_inverse=True)
    means = np.array([vectors[own][kind == number].mean(axis=0) for number in range(len(names))])
    spread, axes = np.linalg.eigh(np.cov((vectors[own] - means[kind]).T))
    whiten, centre = axes / np.sqrt(spread + spread.mean()), means.mean(axis=0)
    between = np.linalg.svd((means - centre) @ whiten, full_matrices=False).Vh
    project = whiten @ between[:KIND_DIMENSIONS].T

    traits = [
        Ridge(4).fit(vectors, np.isin(roles, (CHANGE, END))),
        Ridge(4).fit(vectors, roles == ASIDE),
        Ridge(4).fit(vectors[roles == VALUE], has_one_value[roles == VALUE]),
    ]
    return Lens(
        np.column_stack([project, *(trait.coef_ for trait in traits)]).astype(np.float32),
        np.append(-centre @ project, [trait.intercept_ for trait in traits]).astype(np.float32),
    )


def drawn_stores(blocks: Sequence[Block], embed: Embed) -> Iterator[tuple[Store, Lens]]:
    """Stores, each with a lens that has not seen its kinds of fact, as a user's may be unseen."""
    rng = random.Random(0)
    kinds = sorted({block.kind for block in blocks})
    for _ in range(ROUNDS):
        rng.shuffle(kinds)
        for fold in range(FOLDS):
            held = set(kinds[fold::FOLDS])
            lens = fit_lens([block for block in blocks if block.kind not in held], embed)
            unseen = [block for block in blocks if block.kind in held]
            for _ in range(STORES_A_FOLD):
                yield draw_store(unseen, rng), lens


def examples(stores: Iterable[tuple[Store, Lens | None]], embed: Embed) -> Examples:
    """The pairs that the judge would be asked about as each store fills, with their labels."""
    evidence, labels = [], []
    for store, lens in stores:
        vectors = embed(store.texts)
        nearest, cosines = nearest_earlier(vectors @ vectors.T)
        pairs = find_pairs(np.arange(len(vectors)), nearest, cosines, vectors, store.texts, lens)
        evidence += list(pairs.evidence)
        labels += [
            store.labels.get(pair, COMPATIBLE) for pair in zip(pairs.old, pairs.new, strict=True)
        ]
    return Examples(np.array(evidence), np.array(labels))


def fit_network(examples: Examples) -> Network:
    """Several small networks side by side, as one that averages their scores."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        networks = [
            MLPClassifier(
                (UNITS,), alpha=0.03, max_iter=25, learning_rate_init=0.003, random_state=seed
            ).fit(*examples)
            for seed in range(NETWORKS)
        ]
    return Network(
        np.hstack([network.coefs_[0] for network in networks]),
        np.hstack([network.intercepts_[0] for network in networks]),
        np.vstack([network.coefs_[1] for network in networks]) / NETWORKS,
        np.mean([network.intercepts_[1] for network in networks], axis=0),
    )


if __name__ == "__main__":
    main()
