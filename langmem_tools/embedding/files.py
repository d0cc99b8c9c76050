"""Finding an ONNX model's files: in a folder, in the hub's cache, or by downloading them."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from langmem_tools.errors import ConfigurationError

MODEL_VARIABLE = "LANGMEM_TOOLS_MODEL"
TOKENIZER = "tokenizer.json"
BUILT_IN = "Xenova/all-MiniLM-L6-v2"

# A repository's main branch can change, and ranking is fitted to these very weights.
_REVISIONS = {BUILT_IN: "751bff37182d3f1213fa05d7196b954e230abad9"}


class ModelFiles(NamedTuple):
    weights: Path
    tokenizer: Path


def in_folder(folder: Path, names: Sequence[str]) -> ModelFiles:
    """The model in a folder, whose weights have the first of `names` that is there."""
    if files := _look_in(folder, names):
        return files
    raise ConfigurationError(
        f"{folder} is not a folder that holds {TOKENIZER} and one of: {', '.join(names)}. "
        "A model on the Hugging Face hub is named 'owner/name'."
    )


def from_hub(repository: str, names: Sequence[str]) -> ModelFiles:
    """The model from the hub's cache, with no network call. Downloads it if it is not there."""
    cached = (_look_in(snapshot, names) for snapshot in _cached_snapshots(repository))
    return next(filter(None, cached), None) or _download(repository, names)


def local_copies(names: Sequence[str]) -> list[ModelFiles]:
    """Where the built-in model may be on this machine: in the user's folder, or in the cache."""
    folder = os.environ.get(MODEL_VARIABLE)
    folders = [*([Path(folder).expanduser()] if folder else []), *_cached_snapshots(BUILT_IN)]
    return [files for folder in folders if (files := _look_in(folder, names))]


def _look_in(folder: Path, names: Sequence[str]) -> ModelFiles | None:
    places = [folder / place for name in names for place in (name, Path(name).name)]
    weights = next((place for place in places if place.is_file()), None)
    if weights and (folder / TOKENIZER).is_file():
        return ModelFiles(weights, folder / TOKENIZER)
    return None


def _cached_snapshots(repository: str) -> Iterator[Path]:
    # The cache's layout is documented, and reading it saves importing the hub's client.
    env = os.environ.get
    home = env("HF_HOME") or Path(env("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    named = env("HF_HUB_CACHE") or env("HUGGINGFACE_HUB_CACHE") or Path(home, "hub")
    cache = Path(os.path.expandvars(named)).expanduser()
    folder = cache / f"models--{repository.replace('/', '--')}"
    if repository in _REVISIONS:
        yield folder / "snapshots" / _REVISIONS[repository]
    with suppress(OSError):
        yield folder / "snapshots" / (folder / "refs" / "main").read_text().strip()


def _download(repository: str, names: Sequence[str]) -> ModelFiles:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, list_repo_files

    revision = _REVISIONS.get(repository)
    print(f"Downloading the model {repository}, once.", file=sys.stderr)
    try:
        listed = list_repo_files(repository, revision=revision)
        weights = next((name for name in names if name in listed), None)
        if weights and TOKENIZER in listed:
            # A large model keeps its numbers beside its graph, as in model.onnx_data. The graph
            # comes last, so that a cache that has it has everything.
            beside = [name for name in listed if name.startswith(weights) and name != weights]
            tokenizer, *_, graph = (
                Path(hf_hub_download(repository, name, revision=revision))
                for name in (TOKENIZER, *beside, weights)
            )
            return ModelFiles(graph, tokenizer)
    except Exception as error:  # The hub passes on the errors of whichever HTTP client it uses.
        use = f"set {MODEL_VARIABLE} to" if repository == BUILT_IN else "name"
        raise ConfigurationError(
            f"The model {repository} is not a folder, is not cached and could not be downloaded "
            "from the Hugging Face hub. Check its name, and run once with a network connection; "
            f"or copy its {TOKENIZER} and {names[0]} into a folder and {use} that folder."
        ) from error
    raise ConfigurationError(
        f"{repository} has no ONNX form: it needs {TOKENIZER} and one of: {', '.join(names)}. "
        "Name a repository that has them, or pass this one as a SentenceTransformer."
    )
