"""Train one of forget's cross-encoders, and write its graph and our weights into the package.

python -m training.fit_cross_encoder [--multilingual]

The base is a built-in embedder's own file. Its lower layers read each text apart, as they were
trained to. The upper ones read both together, through low-rank adapters (LoRA).
"""

import argparse
import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from sklearn.metrics import average_precision_score
from torch import Tensor, nn
from torch.nn import functional

from corpus.data import forget_stores
from corpus.embedded import remembering_embedder
from corpus.statements import read_blocks
from langmem_tools.embedding.onnx import ENGLISH, MULTILINGUAL, BuiltInModel
from langmem_tools.ranking.forget.cross_encoder import GRAPH, MULTILINGUAL_GRAPH, PairTokenizer
from training.forget_pairs import ForeignPairs, Pair, Pairs, labelled_pairs
from training.transformer import HEADS, WIDTH, Base, Embeddings, Layer, export

BATCH, LEARNING_RATE = 48, 9e-4


class Recipe(NamedTuple):
    base: BuiltInModel
    graph: Path
    # How many layers read both texts together, and the rank of their adapters.
    layers_together: int
    rank: int
    epochs: int


IN_ENGLISH = Recipe(ENGLISH, GRAPH, layers_together=4, rank=32, epochs=4)
IN_ANY_LANGUAGE = Recipe(MULTILINGUAL, MULTILINGUAL_GRAPH, layers_together=4, rank=16, epochs=3)


class CrossEncoder(nn.Module):
    """From the tokens of some pairs to the log odds that each request names its memory."""

    def __init__(self, base: Base, recipe: Recipe) -> None:
        super().__init__()
        apart = base.layers - recipe.layers_together
        self.embeddings = Embeddings(base)
        self.apart = nn.ModuleList(Layer(base, number) for number in range(apart))
        self.together = nn.ModuleList(
            Layer(base, number, recipe.rank) for number in range(apart, base.layers)
        )
        # Tells each token its side, and how well the other side matches it.
        self.hints = nn.Linear(4, WIDTH)
        nn.init.normal_(self.hints.weight, std=0.03)
        nn.init.zeros_(self.hints.bias)
        # How readily each head looks at the other text. It starts low, as the base never did.
        self.reach = nn.Parameter(torch.linspace(-3, 0, HEADS).repeat(recipe.layers_together, 1))
        self.head = nn.Sequential(nn.Linear(4 * WIDTH + 1, 96), nn.GELU(), nn.Linear(96, 1))

    def forward(self, words: Tensor, places: Tensor, sides: Tensor) -> Tensor:
        request, memory = (sides == 1).float(), (sides == 2).float()
        across = request[:, :, None] * memory[:, None] + memory[:, :, None] * request[:, None]
        padding = (request + memory - 1)[:, None, None] * 1e4
        states = self.embeddings(words, places)
        for layer in self.apart:
            states = layer(states, padding - 1e4 * across[:, None])
        spelt, meant = (
            _best_match(self.embeddings.words(words), across),
            _best_match(states, across),
        )
        states = states + self.hints(torch.stack([request, spelt, spelt**8, meant], -1) * 2 - 1)
        for number, layer in enumerate(self.together):
            states = layer(states, padding + self.reach[number, :, None, None] * across[:, None])
        one, other = (
            (states * side[..., None]).sum(1) / side.sum(1, keepdim=True)
            for side in (request, memory)
        )
        cosine = (_unit(one) * _unit(other)).sum(1, keepdim=True)
        features = torch.cat([one, other, one * other, (one - other).abs(), 8 * cosine], 1)
        return self.head(features)[:, 0].float()


def _unit(vectors: Tensor) -> Tensor:
    return vectors / ((vectors * vectors).sum(-1, keepdim=True) + 1e-9).sqrt()


def _best_match(vectors: Tensor, across: Tensor) -> Tensor:
    return (_unit(vectors) @ _unit(vectors).transpose(1, 2) * across).amax(-1)


Batch = tuple[dict[str, Tensor], Tensor]


def batches(pairs: Sequence[Pair], model: CrossEncoder, tokenize: PairTokenizer) -> Iterator[Batch]:
    """The model's inputs and the labels. Pairs of like length go together, to save padding."""
    by_length = sorted(pairs, key=lambda pair: tokenize([pair[:2]]).size // 9)
    starts = list(range(0, len(pairs), BATCH))
    random.Random(len(pairs)).shuffle(starts)
    for start in starts:
        some = by_length[start : start + BATCH]
        ids, places, sides = torch.tensor(tokenize([pair[:2] for pair in some]))
        inputs = {"words": model.embeddings.words.values[ids], "places": places, "sides": sides}
        yield inputs, torch.tensor([pair.is_named for pair in some])


def train(
    model: CrossEncoder,
    epochs: Sequence[list[Pair]],
    left_out: Sequence[Pair],
    tokenize: PairTokenizer,
) -> None:
    steps = sum(math.ceil(len(epoch) / BATCH) for epoch in epochs)
    trained = [weights for weights in model.parameters() if weights.requires_grad]
    optimizer = torch.optim.AdamW(trained, LEARNING_RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, steps, pct_start=0.06, anneal_strategy="linear"
    )
    for number, epoch in enumerate(epochs, 1):
        model.train()
        for inputs, labels in batches(epoch, model, tokenize):
            with torch.autocast("cpu", torch.bfloat16):
                scores = model(**inputs)
            # Some labels are wrong, so none is taken for certain.
            functional.binary_cross_entropy_with_logits(scores, 0.01 + 0.98 * labels).backward()
            nn.utils.clip_grad_norm_(trained, 1)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        model.eval()
        with torch.no_grad():
            scored = [
                (labels, model(**inputs)) for inputs, labels in batches(left_out, model, tokenize)
            ]
        precision = average_precision_score(*map(torch.cat, zip(*scored, strict=True)))
        print(f"Epoch {number}, {len(epoch)} pairs: average precision {precision:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--multilingual", action="store_true")
    recipe = IN_ANY_LANGUAGE if parser.parse_args().multilingual else IN_ENGLISH
    torch.manual_seed(0)
    base, embed = Base(recipe.base), remembering_embedder()
    model, tokenize = CrossEncoder(base, recipe), PairTokenizer(base.files.tokenizer)
    fitted_on, left_out = forget_stores()
    checks = [pair for store in left_out for pair in labelled_pairs(store, embed)]
    pairs = Pairs(fitted_on, read_blocks(), embed)
    draw = (pairs if recipe is IN_ENGLISH else ForeignPairs(pairs)).draw
    train(model, [draw() for _ in range(recipe.epochs)], checks, tokenize)
    example, _ = next(batches(checks[:2], model, tokenize))
    export(model, base, example, recipe.graph)


if __name__ == "__main__":
    main()
