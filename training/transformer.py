"""The two built-in models in torch, and their export as graphs that borrow the published weights.

Both are BERT encoders of one width. Only what we train is written into a graph's file.
"""

import io
import json
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from safetensors.numpy import load_file
from torch import Tensor, nn
from torch.nn import functional

from langmem_tools.embedding.onnx import BuiltInModel, digest_of, from_hub

WIDTH, HEADS = 384, 12
WORDS = "embeddings.word_embeddings"


class Frozen(nn.Module):
    """A published matrix as its file has it: in steps of a scale, or transposed, or plain."""

    def __init__(
        self,
        values: Tensor,
        steps: tuple[Tensor, Tensor] | None = None,
        *,
        transposed: bool = False,
    ) -> None:
        super().__init__()
        self.values, self.transposed = nn.Buffer(values), transposed
        if steps:
            self.zero, self.scale = (nn.Buffer(tensor.float()) for tensor in steps)

    def forward(self, rows: Tensor | None = None) -> Tensor:
        """The whole matrix, or the true values of some `rows` that were taken from it."""
        values = self.values if rows is None else rows
        if values.dtype != torch.float32:
            values = (values.float() - self.zero) * self.scale
        return values.T if self.transposed else values


class Base:
    """The tensors in a built-in model's file."""

    def __init__(self, model: BuiltInModel) -> None:
        self.files = from_hub(model.repository, [model.weights])
        self._stems: dict[str, str] = {}
        if self.files.weights.suffix == ".safetensors":
            self._arrays = load_file(self.files.weights)
        else:
            graph = onnx.load(self.files.weights).graph
            self._arrays = {one.name: numpy_helper.to_array(one) for one in graph.initializer}
            # The matrices are numbered, and only the nodes that use them have telling names.
            for node in graph.node:
                if node.op_type == "MatMulInteger":
                    name = node.name.removesuffix("/MatMul_quant").strip("/").replace("/", ".")
                    self._stems[name] = node.input[1].removesuffix("_quantized")
        self.layers = sum(name.endswith("intermediate.dense.bias") for name in self._arrays)

    def __getitem__(self, name: str) -> Tensor:
        return torch.tensor(self._arrays[name])

    def matrix(self, name: str) -> Frozen:
        stem = self._stems.get(name, f"{name}.weight")
        if stem in self._arrays:
            return Frozen(self[stem], transposed=name.startswith("encoder"))
        return Frozen(
            self[f"{stem}_quantized"], (self[f"{stem}_zero_point"], self[f"{stem}_scale"])
        )

    def norm(self, name: str) -> nn.LayerNorm:
        norm = nn.LayerNorm(WIDTH, eps=1e-12)
        norm.load_state_dict({part: self[f"{name}.{part}"] for part in ("weight", "bias")})
        return norm.requires_grad_(False)


class Embeddings(nn.Module):
    """The graph is given each token's row of the word table, which is too large to hold twice."""

    def __init__(self, base: Base) -> None:
        super().__init__()
        self.words = base.matrix(WORDS)
        self.places = base.matrix("embeddings.position_embeddings")
        self.token_type = nn.Buffer(base.matrix("embeddings.token_type_embeddings")()[0].clone())
        self.norm = base.norm("embeddings.LayerNorm")

    def forward(self, words: Tensor, places: Tensor) -> Tensor:
        positions = self.places(functional.embedding(places, self.places.values))
        return self.norm(self.words(words) + positions + self.token_type)


class Adapted(nn.Module):
    """One of the base's linear maps, plus a trained one of low rank (LoRA)."""

    def __init__(self, base: Base, name: str, rank: int) -> None:
        super().__init__()
        self.matrix, self.bias, self.rank = base.matrix(name), nn.Buffer(base[f"{name}.bias"]), rank
        self._frozen = self.matrix().T.contiguous().bfloat16()
        outputs, inputs = self._frozen.shape
        if rank:
            self.down = nn.Parameter(torch.randn(inputs, rank) / inputs**0.5)
            self.up = nn.Parameter(torch.zeros(rank, outputs))

    def forward(self, states: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            # onnxruntime folds this into one matrix as it loads the graph.
            matrix = self.matrix() + self.down @ self.up if self.rank else self.matrix()
            return states @ matrix + self.bias
        plain = functional.linear(states, self._frozen, self.bias)
        return plain + states @ self.down @ self.up if self.rank else plain


class Layer(nn.Module):
    def __init__(self, base: Base, number: int, rank: int = 0) -> None:
        super().__init__()
        name = f"encoder.layer.{number}"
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


def export(model: nn.Module, base: Base, inputs: dict[str, Tensor], path: Path) -> None:
    """Write a graph with our weights, and beside it where in the base's file the others are.

    The model has `embeddings`, and its first input is `words`.
    """
    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        file := io.BytesIO(),
        input_names=list(inputs),
        dynamic_axes={name: {0: "texts", 1: "tokens"} for name in inputs},
        opset_version=17,
        do_constant_folding=False,
        dynamo=False,
    )
    exported, published = onnx.load_from_string(file.getvalue()), base.files.weights.read_bytes()

    def place_of(array: np.ndarray) -> list[object] | None:
        offset = published.find(array.tobytes()) if array.size >= WIDTH else -1
        return [offset, array.dtype.name, array.shape] if offset >= 0 else None

    graph, borrowed = exported.graph, {}
    for node in graph.node:
        node.doc_string = node.name = ""
    for tensor in graph.initializer:
        array = numpy_helper.to_array(tensor)
        if place := place_of(array):
            borrowed[tensor.name] = place
            onnx.external_data_helper.set_external_data(tensor, "base")
            tensor.ClearField("raw_data")
        elif array.size > 4 * WIDTH:
            # Half precision halves the file.
            name, half = tensor.name, f"{tensor.name}.half"
            tensor.CopyFrom(numpy_helper.from_array(array.astype(np.float16), half))
            cast = onnx.helper.make_node("Cast", [half], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
    path.write_bytes(exported.SerializeToString())
    words = place_of(model.embeddings.words.values.numpy())
    places = {"digest": digest_of(base.files.weights), "words": words, "tensors": borrowed}
    path.with_suffix(".json").write_text(json.dumps(places) + "\n")
