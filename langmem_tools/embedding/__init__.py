"""Text to vectors: the built-in ONNX model, users' own embedders, and their calibration."""

from langmem_tools.embedding.base import Embedder, Encoded
from langmem_tools.embedding.calibration import Calibration, unit
from langmem_tools.embedding.onnx import OnnxEmbedder
from langmem_tools.embedding.resolve import resolve_embedder

__all__ = ["Calibration", "Embedder", "Encoded", "OnnxEmbedder", "resolve_embedder", "unit"]
