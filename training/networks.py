"""Fits the small networks that judge forgets, changes and recall."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from langmem_tools.ranking.network import Network


def fit_network(
    inputs: Sequence[str],
    rows: np.ndarray,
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
    mean, spread = rows.mean(axis=0), np.maximum(rows.std(axis=0), least_spread)
    fits = [MLPClassifier((units,), random_state=seed, **options) for seed in range(networks)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Stopped early.
        for fit in fits:
            fit.fit((rows - mean) / spread, labels, sample_weight=weights)
    hidden = np.hstack([fit.coefs_[0] for fit in fits]) / spread[:, None]
    return Network(
        np.array(inputs),
        hidden,
        np.hstack([fit.intercepts_[0] for fit in fits]) - mean @ hidden,
        np.vstack([fit.coefs_[1] for fit in fits]) / networks,
        np.mean([fit.intercepts_[1] for fit in fits], axis=0),
    )
