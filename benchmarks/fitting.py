"""What the scripts that fit the shipped models share."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from langmem_tools.embedding import resolve_embedder
from langmem_tools.ranking.network import Network

Embed = Callable[[Sequence[str]], np.ndarray]


def remembering_embedder() -> Embed:
    embedder, known = resolve_embedder(None), {}

    def embed(texts: Sequence[str]) -> np.ndarray:
        # One at a time, as a save does: the quantised model's vectors vary with their batch.
        for text in set(texts) - known.keys():
            known[text] = embedder.embed_memories([text])[0].vectors[0]
        return np.array([known[text] for text in texts], np.float32)

    return embed


def fit_network(
    evidence: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    networks: int,
    units: int,
    least_spread: float,
    **options: Any,
) -> Network:
    """Several small networks side by side, as one that averages their scores.

    Each column is scaled by its spread, or by `least_spread` if that is more. The `options` are
    scikit-learn's.
    """
    # Imported here, so that the benchmarks which only measure run without scikit-learn.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    mean, spread = evidence.mean(axis=0), np.maximum(evidence.std(axis=0), least_spread)
    fits = [MLPClassifier((units,), random_state=seed, **options) for seed in range(networks)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Stopped early.
        for fit in fits:
            fit.fit((evidence - mean) / spread, labels, sample_weight=weights)
    hidden = np.hstack([fit.coefs_[0] for fit in fits]) / spread[:, None]
    return Network(
        hidden,
        np.hstack([fit.intercepts_[0] for fit in fits]) - mean @ hidden,
        np.vstack([fit.coefs_[1] for fit in fits]) / networks,
        np.mean([fit.intercepts_[1] for fit in fits], axis=0),
    )
