"""Fit the judge of changes and write langmem_tools/ranking/change/weights.npz.

python -m training.fit_changes

Recall's weights build on the model of kinds that is fitted here, so they are fitted afterwards.
"""

import random
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge

from corpus.embedded import Embed, remembering_embedder, remembering_foreign_embedder
from corpus.languages import draw_foreign_store, read_languages
from corpus.statements import (
    ASIDE,
    CHANGE,
    COMPATIBLE,
    END,
    LOOK_ALIKES,
    NAMES,
    SCENARIOS,
    VALUE,
    VOICES,
    Block,
    Store,
    draw_store,
    read_blocks,
    read_diaries,
    read_look_alikes,
    read_scenario,
    voiced,
)
from langmem_tools.embedding.calibration import unit
from langmem_tools.ranking.change.features import (
    WEIGHTS,
    KindModel,
    english_pairs,
    find_pairs,
    nearest_earlier,
    pair_inputs,
)
from langmem_tools.ranking.change.foreign import ForeignInputs, foreign_pairs
from langmem_tools.ranking.network import Network, input_names, save_models
from training.networks import fit_network

KIND_DIMENSIONS = 192
ROUNDS, FOLDS, STORES_A_FOLD = 5, 3, 48
FOREIGN_STORES = 300
NETWORKS, UNITS = 3, 32
# The scenarios and diaries are few, but they alone are whole stores written as such.
SCENARIO_WEIGHT, DIARY_WEIGHT, PAIR_WEIGHT = 8, 12, 4


class Examples(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray


def main() -> None:
    embed, blocks = remembering_embedder(), read_blocks()
    kind_model = fit_kind_model(blocks, embed)
    scenarios = list(map(read_scenario, sorted(SCENARIOS.glob("*.json"))))
    look_alikes = [Store(pair, {}) for pair in read_look_alikes(LOOK_ALIKES)]
    whole = [
        (scenarios, SCENARIO_WEIGHT),
        (read_diaries(), DIARY_WEIGHT),
        (look_alikes, PAIR_WEIGHT),
    ]
    drawn = list(drawn_stores(blocks, embed))
    weighted = [(store, kind_model) for stores, weight in whole for store in stores * weight]
    parts: dict[str, NamedTuple] = {"kinds": kind_model}
    for name, with_kinds in (("built_in", True), ("any", False)):
        stores = [(store, own if with_kinds else None) for store, own in drawn + weighted]
        parts[name] = fit_judge(pair_inputs(with_kinds=with_kinds), examples(stores, embed))
    # English stores stand in for foreign ones, with the multilingual model's vectors.
    rng, languages = random.Random(0), read_languages()
    foreign = [(draw_foreign_store(languages, rng), kind_model) for _ in range(FOREIGN_STORES)]
    found = examples(drawn + weighted + foreign, remembering_foreign_embedder(), foreign=True)
    parts["foreign"] = fit_judge(input_names(ForeignInputs), found)
    save_models(WEIGHTS, parts)


def fit_kind_model(blocks: Sequence[Block], embed: Embed) -> KindModel:
    """Linear discriminants between the kinds of fact, and a ridge regression for each trait."""
    rows = [
        (voiced(wording, voice, NAMES[len(wording) % len(NAMES)]), line.role, block)
        for block in blocks
        for line in block.lines
        for wording in line.wordings
        for voice in VOICES
    ]
    vectors = embed([text for text, _, _ in rows])
    is_named = np.array([text.startswith(tuple(NAMES)) for text, _, _ in rows])
    roles = np.array([role for _, role, _ in rows])
    has_one_value = np.array([block.has_one_value for _, _, block in rows])

    own = np.isin(roles, (VALUE, CHANGE, END))
    kinds = np.unique(np.array([block.kind for _, _, block in rows])[own], return_inverse=True)[1]
    averaging = np.eye(kinds.max() + 1, dtype=np.float32)[kinds].T / np.bincount(kinds)[:, None]
    means = averaging @ vectors[own]
    spread, axes = np.linalg.eigh(np.cov((vectors[own] - means[kinds]).T))
    whiten, centre = axes / np.sqrt(spread + spread.mean() / 2), means.mean(axis=0)
    between = np.linalg.svd((means - centre) @ whiten, full_matrices=False).Vh
    project = whiten @ between[:KIND_DIMENSIONS].T

    traits = [
        Ridge(8).fit(vectors, np.isin(roles, (CHANGE, END))),
        Ridge(8).fit(vectors, roles == ASIDE),
        Ridge(8).fit(vectors, is_named),
        Ridge(8).fit(vectors[roles == VALUE], has_one_value[roles == VALUE]),
    ]
    arrays = (
        np.column_stack([project, *(trait.coef_ for trait in traits)]),
        np.append(-centre @ project, [trait.intercept_ for trait in traits]),
        unit((means - centre) @ project).T,
        averaging @ has_one_value[own],
    )
    return KindModel(*(np.ascontiguousarray(array, np.float32) for array in arrays))


def drawn_stores(blocks: Sequence[Block], embed: Embed) -> Iterator[tuple[Store, KindModel]]:
    """Stores, each with a model that has seen none of its statements and only some of its kinds."""
    rng = random.Random(0)
    kinds = sorted({block.kind for block in blocks})
    for _ in range(ROUNDS):
        rng.shuffle(kinds)
        for fold in range(FOLDS):
            held = set(kinds[fold::FOLDS])
            halves = [_split(block, rng) for block in blocks if block.kind in held]
            rest = [block for block in blocks if block.kind not in held]
            kind_model = fit_kind_model([*rest, *(seen for seen, _ in halves)], embed)
            for _ in range(STORES_A_FOLD):
                yield draw_store([unseen for _, unseen in halves], rng), kind_model


def _split(block: Block, rng: random.Random) -> tuple[Block, Block]:
    """The lines that a model of kinds may see, and the others. Those include the first value."""
    share = rng.choice((0, 0.4, 0.6))
    rows = {row for row in range(1, block.lines[-1].row + 1) if rng.random() < share}
    seen = [line for line in block.lines if line.row in rows]
    unseen = [line for line in block.lines if line.row not in rows]
    return block._replace(lines=seen), block._replace(lines=unseen)


def examples(
    stores: Iterable[tuple[Store, KindModel | None]], embed: Embed, *, foreign: bool = False
) -> Examples:
    """The pairs that the judge would be asked about as each store fills, with their labels."""
    inputs, labels, known = [], [], {}
    for store, kind_model in stores:
        if len(store.texts) < 2:
            continue
        if id(store) not in known:
            vectors = embed(store.texts)
            nearest, cosines = nearest_earlier(vectors @ vectors.T)
            found = find_pairs(np.arange(len(vectors)), nearest, cosines, vectors, kind_model)
            read = partial(foreign_pairs, vectors=vectors) if foreign else english_pairs
            rows = list(read(found, store.texts)[1]) if found.old else []
            known[id(store)] = rows, list(zip(found.old, found.new, strict=True))
        rows, pairs = known[id(store)]
        inputs += rows
        labels += [store.labels.get(pair, COMPATIBLE) for pair in pairs]
    return Examples(np.array(inputs), np.array(labels))


def fit_judge(inputs: Sequence[str], examples: Examples) -> Network:
    options = {"alpha": 0.3, "batch_size": 512, "max_iter": 25, "learning_rate_init": 0.005}
    return fit_network(
        inputs, *examples, networks=NETWORKS, units=UNITS, least_spread=0.15, **options
    )


if __name__ == "__main__":
    main()
