"""Train forget's cross-encoder, and write its graph and our weights into the package.

python -m training.fit_cross_encoder

The base is the built-in embedder's own file. Its first two layers read each text apart, as they
were trained to. The other four read both together, through low-rank adapters (LoRA).
"""

import hashlib
import io
import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from sklearn.metrics import average_precision_score
from torch import Tensor, nn
from torch.nn import functional

from corpus.data import forget_stores
from corpus.embedded import remembering_embedder
from corpus.statements import read_blocks
from langmem_tools.embedding.onnx import BUILT_IN, from_hub
from langmem_tools.ranking.forget.cross_encoder import BASE, BASE_WEIGHTS, GRAPH, PairTokenizer
from training.forget_pairs import Pair, Pairs, labelled_pairs

WIDTH, HEADS, LAYERS, LAYERS_APART = 384, 12, 6, 2
RANK = 40
EPOCHS, BATCH, LEARNING_RATE = 3, 48, 9e-4


class Base:
    """The tensors in the built-in model's file."""

    def __init__(self, path: Path) -> None:
        self.bytes = path.read_bytes()
        graph = onnx.load_from_string(self.bytes).graph
        self._arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        # The matrices are numbered, and only the nodes that use them have telling names.
        self._matrices = {
            node.name.removesuffix("/MatMul_quant").strip("/").replace("/", "."): node.input[1]
            for node in graph.node
            if node.op_type == "MatMulInteger"
        }

    def __getitem__(self, name: str) -> Tensor:
        return torch.tensor(self._arrays[name])

    def matrix(self, name: str) -> "Quantised":
        stem = self._matrices.get(name, f"{name}.weight").removesuffix("_quantized")
        return Quantised(*(self[f"{stem}_{part}"] for part in ("quantized", "zero_point", "scale")))

    def norm(self, name: str) -> nn.LayerNorm:
        norm = nn.LayerNorm(WIDTH, eps=1e-12)
        norm.load_state_dict({part: self[f"{name}.{part}"] for part in ("weight", "bias")})
        return norm.requires_grad_(False)


class Quantised(nn.Module):
    def __init__(self, steps: Tensor, zero: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.steps, self.zero, self.scale = map(nn.Buffer, (steps, zero.float(), scale))

    def forward(self, rows: Tensor | None = None) -> Tensor:
        steps = self.steps if rows is None else functional.embedding(rows, self.steps)
        return (steps.float() - self.zero) * self.scale


class Adapted(nn.Module):
    """One of the base's linear maps, plus a trained one of low rank."""

    def __init__(self, base: Base, name: str, rank: int) -> None:
        super().__init__()
        self.matrix, self.bias, self.rank = base.matrix(name), nn.Buffer(base[f"{name}.bias"]), rank
        self._frozen = self.matrix().bfloat16()
        inputs, outputs = self._frozen.shape
        if rank:
            self.down = nn.Parameter(torch.randn(inputs, rank) / inputs**0.5)
            self.up = nn.Parameter(torch.zeros(rank, outputs))

    def forward(self, states: Tensor) -> Tensor:
        if not self.training:
            # onnxruntime folds this into one matrix as it loads the graph.
            matrix = self.matrix() + self.down @ self.up if self.rank else self.matrix()
            return states @ matrix + self.bias
        plain = functional.linear(states, self._frozen.T, self.bias)
        return plain + states @ self.down @ self.up if self.rank else plain


class Layer(nn.Module):
    def __init__(self, base: Base, number: int) -> None:
        super().__init__()
        name, rank = f"encoder.layer.{number}", RANK * (number >= LAYERS_APART)
        parts = [f"attention.self.{part}" for part in ("query", "key", "value")]
        parts += ["attention.output.dense", "intermediate.dense", "output.dense"]
        self.query, self.key, self.value, self.mix, self.widen, self.narrow = (
            Adapted(base, f"{name}.{part}", rank) for part in parts
        )
        self.first_norm = base.norm(f"{name}.attention.output.LayerNorm")
        self.second_norm = base.norm(f"{name}.output.LayerNorm")

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        query, key, value = (
            part(states).reshape(states.shape[0], -1, HEADS, WIDTH // HEADS).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        attention = (query @ key.transpose(2, 3) / (WIDTH // HEADS) ** 0.5 + bias).softmax(-1)
        mixed = self.mix((attention @ value).transpose(1, 2).flatten(2))
        states = self.first_norm(states + mixed)
        return self.second_norm(states + self.narrow(functional.gelu(self.widen(states))))


class CrossEncoder(nn.Module):
    """From `PairTokenizer`'s arrays to the log odds that each request names its memory."""

    def __init__(self, base: Base) -> None:
        super().__init__()
        self.words = base.matrix("embeddings.word_embeddings")
        self.places = base.matrix("embeddings.position_embeddings")
        self.token_type = nn.Buffer(base.matrix("embeddings.token_type_embeddings")()[0])
        self.norm = base.norm("embeddings.LayerNorm")
        self.layers = nn.ModuleList(Layer(base, number) for number in range(LAYERS))
        # Tells each token its side, and how well the other side matches it.
        self.hints = nn.Linear(4, WIDTH)
        nn.init.normal_(self.hints.weight, std=0.03)
        nn.init.zeros_(self.hints.bias)
        # How readily each head looks at the other text. It starts low, as the base never did.
        self.reach = nn.Parameter(torch.linspace(-3, 0, HEADS).repeat(LAYERS - LAYERS_APART, 1))
        self.head = nn.Sequential(nn.Linear(4 * WIDTH + 1, 96), nn.GELU(), nn.Linear(96, 1))

    def forward(self, ids: Tensor, places: Tensor, sides: Tensor) -> Tensor:
        request, memory = (sides == 1).float(), (sides == 2).float()
        across = request[:, :, None] * memory[:, None] + memory[:, :, None] * request[:, None]
        padding = (request + memory - 1)[:, None, None] * 1e4
        words = self.words(ids)
        states = self.norm(words + self.places(places) + self.token_type)
        for layer in self.layers[:LAYERS_APART]:
            states = layer(states, padding - 1e4 * across[:, None])
        spelt, meant = (_best_match(vectors, across) for vectors in (words, states))
        states = states + self.hints(torch.stack([request, spelt, spelt**8, meant], -1) * 2 - 1)
        for number, layer in enumerate(self.layers[LAYERS_APART:]):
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


def batches(
    pairs: Sequence[Pair], tokenize: PairTokenizer
) -> Iterator[tuple[list[Tensor], Tensor]]:
    """Pairs of like length go together, so that little is padding."""
    by_length = sorted(pairs, key=lambda pair: len(pair.request + pair.memory) // 8)
    starts = list(range(0, len(pairs), BATCH))
    random.Random(len(pairs)).shuffle(starts)
    for start in starts:
        some = by_length[start : start + BATCH]
        arrays = tokenize([(pair.request, pair.memory) for pair in some])
        yield list(map(torch.tensor, arrays.values())), torch.tensor([p.is_named for p in some])


def train(
    model: CrossEncoder, pairs: Pairs, left_out: Sequence[Pair], tokenize: PairTokenizer
) -> None:
    epochs = [list(batches(pairs.draw(), tokenize)) for _ in range(EPOCHS)]
    trained = [weights for weights in model.parameters() if weights.requires_grad]
    optimizer = torch.optim.AdamW(trained, LEARNING_RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, sum(map(len, epochs)), pct_start=0.06, anneal_strategy="linear"
    )
    for number, epoch in enumerate(epochs, 1):
        model.train()
        for inputs, labels in epoch:
            with torch.autocast("cpu", torch.bfloat16):
                scores = model(*inputs)
            # Some labels are wrong, so none is taken for certain.
            functional.binary_cross_entropy_with_logits(scores, 0.01 + 0.98 * labels).backward()
            nn.utils.clip_grad_norm_(trained, 1)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        model.eval()
        with torch.no_grad():
            scored = [(labels, model(*inputs)) for inputs, labels in batches(left_out, tokenize)]
        precision = average_precision_score(*map(torch.cat, zip(*scored, strict=True)))
        print(f"Epoch {number}, {len(epoch)} steps: average precision {precision:.3f}", flush=True)


def export(model: CrossEncoder, base: Base, tokenize: PairTokenizer) -> None:
    """Write the graph with our weights, and where in the base's file the others are."""
    arrays = tokenize([("my dog", "Has a dog named Rex")] * 2)
    torch.onnx.export(
        model.eval(),
        tuple(map(torch.tensor, arrays.values())),
        file := io.BytesIO(),
        input_names=list(arrays),
        dynamic_axes={name: {0: "pairs", 1: "tokens"} for name in arrays},
        opset_version=17,
        do_constant_folding=False,
        dynamo=False,
    )
    exported = onnx.load_from_string(file.getvalue())
    graph, borrowed = exported.graph, {}
    for node in graph.node:
        node.doc_string = node.name = ""
    for tensor in graph.initializer:
        array = numpy_helper.to_array(tensor)
        if array.size >= WIDTH and (offset := base.bytes.find(array.tobytes())) >= 0:
            borrowed[tensor.name] = [offset, array.dtype.name, array.shape]
            onnx.external_data_helper.set_external_data(tensor, "base")
            tensor.ClearField("raw_data")
        elif array.size > 4 * WIDTH:
            # Half precision halves the file.
            name, half = tensor.name, f"{tensor.name}.half"
            tensor.CopyFrom(numpy_helper.from_array(array.astype(np.float16), half))
            graph.node.insert(
                0, onnx.helper.make_node("Cast", [half], [name], to=onnx.TensorProto.FLOAT)
            )
    GRAPH.write_bytes(exported.SerializeToString())
    digest = hashlib.sha256(base.bytes).hexdigest()
    BASE.write_text(json.dumps({"sha256": digest, "tensors": borrowed}) + "\n")


def main() -> None:
    torch.manual_seed(0)
    files, embed = from_hub(BUILT_IN, [BASE_WEIGHTS]), remembering_embedder()
    base, tokenize = Base(files.weights), PairTokenizer(files.tokenizer)
    fitted_on, left_out = forget_stores()
    checks = [pair for store in left_out for pair in labelled_pairs(store, embed)]
    model = CrossEncoder(base)
    train(model, Pairs(fitted_on, read_blocks(), embed), checks, tokenize)
    export(model, base, tokenize)


if __name__ == "__main__":
    main()
