"""Finding an ONNX model's files: in a folder, in the hub's cache, or by downloading them."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from langmem_tools.errors import ConfigurationError

MODEL_VARIABLE = "LANGMEM_TOOLS_MODEL"
TOKENIZER = "tokenizer.json"


class ModelFiles(NamedTuple):
    weights: Path
    tokenizer: Path


def in_folder(folder: Path, names: Sequence[str]) -> ModelFiles:
    """The model in a folder, whose weights have the first of `names` that is there."""
    if files := _look_in(folder, names):
        return files
    raise ConfigurationError(
        f"{folder} is not a folder that holds {TOKENIZER} and one of: {', '.join(names)}. "
        "For a model on the Hugging Face hub, pass embedder=OnnxEmbedder('owner/name')."
    )


def from_hub(repository: str, names: Sequence[str]) -> ModelFiles:
    """The model from the hub's cache, with no network call. Downloads it if it is not there."""
    snapshot = _cached_snapshot(repository)
    return (snapshot and _look_in(snapshot, names)) or _download(repository, names)


def _look_in(folder: Path, names: Sequence[str]) -> ModelFiles | None:
    places = [folder / place for name in names for place in (name, Path(name).name)]
    weights = next((place for place in places if place.is_file()), None)
    if weights and (folder / TOKENIZER).is_file():
        return ModelFiles(weights, folder / TOKENIZER)
    return None


def _cached_snapshot(repository: str) -> Path | None:
    # The cache's layout is documented, and reading it saves importing the hub's client.
    env = os.environ.get
    home = env("HF_HOME") or Path(env("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    cache = Path(env("HF_HUB_CACHE") or Path(home, "hub")).expanduser()
    folder = cache / f"models--{repository.replace('/', '--')}"
    try:
        return folder / "snapshots" / (folder / "refs" / "main").read_text().strip()
    except OSError:
        return None


def _download(repository: str, names: Sequence[str]) -> ModelFiles:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def weights(candidates: Sequence[str]) -> Path:
        try:
            return Path(hf_hub_download(repository, candidates[0]))
        except EntryNotFoundError:
            if len(candidates) == 1:
                raise
            return weights(candidates[1:])

    print(f"Downloading the embedding model {repository}, once.", file=sys.stderr)
    try:
        tokenizer = Path(hf_hub_download(repository, TOKENIZER))
        return ModelFiles(weights(names), tokenizer)
    except Exception as error:  # The hub passes on the errors of whichever HTTP client it uses.
        raise ConfigurationError(
            f"The embedding model {repository} is not cached and could not be downloaded from the "
            f"Hugging Face hub. Run once with a network connection; or copy its {TOKENIZER} and "
            f"{names[0]} into a folder and set {MODEL_VARIABLE} to that folder; or pass your own "
            "embedder=."
        ) from error
