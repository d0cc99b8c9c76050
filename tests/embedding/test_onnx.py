import os
import shutil
import subprocess
import sys

import pytest

from langmem_tools import ConfigurationError
from langmem_tools.embedding import OnnxEmbedder, resolve_embedder
from langmem_tools.embedding.onnx import BUILT_IN, from_hub
from tests.support import ROOT


@pytest.fixture
def model_folder(tmp_path):
    for file in from_hub(BUILT_IN, ["onnx/model_quantized.onnx"]):
        (tmp_path / file.name).symlink_to(file)
    return tmp_path


def run(code, **environment):
    code = f"from langmem_tools.embedding import *\n{code}"
    command = [sys.executable, "-W", "ignore", "-c", code]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )


def test_vectors_come_back_in_the_order_given():
    texts = [
        "a rather long sentence about sailing boats",
        "tea",
        "",
        "lone \ud800 surrogate",
        "tea",
    ]
    embedder = resolve_embedder(None)
    for text, embedding in zip(texts, embedder.embed_memories(texts), strict=True):
        assert embedding.vectors[0] @ embedder.encode([text])[0].vector > 0.95


def test_a_copy_in_a_folder_is_the_built_in_model(model_folder, monkeypatch):
    built_in = resolve_embedder(None)
    monkeypatch.setenv("LANGMEM_TOOLS_MODEL", str(model_folder))
    for copy in (resolve_embedder(None), resolve_embedder(model_folder)):
        assert copy.name == str(model_folder)
        assert copy.matches(built_in.signature())
        assert copy.calibration() == built_in.calibration()


def test_another_onnx_model_is_calibrated(model_folder):
    other = OnnxEmbedder(model_folder, pooling="cls", query_prefix="query: ")
    assert not other.matches(resolve_embedder(None).signature())
    assert other.calibration().reliable
    assert other.calibration().common is not None


def test_damaged_files_give_a_clear_error(tmp_path):
    for name in ("tokenizer.json", "model.onnx"):
        (tmp_path / name).write_text("damaged")
    with pytest.raises(ConfigurationError, match="fetch them again"):
        resolve_embedder(tmp_path).embed_memories(["x"])


def test_with_no_network_and_no_cache_the_error_says_what_to_do(tmp_path):
    code = "resolve_embedder(None).signature()"
    error = run(code, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1").stderr.splitlines()[-1]
    assert "ConfigurationError" in error
    assert "LANGMEM_TOOLS_MODEL" in error


def test_the_hubs_older_variable_names_the_cache_too(model_folder, tmp_path):
    code = "resolve_embedder(None).signature()"
    repository = tmp_path / "older" / "models--Xenova--all-MiniLM-L6-v2"
    shutil.copytree(model_folder, repository / "snapshots" / "abc", symlinks=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    elsewhere = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": "", "HF_HUB_OFFLINE": "1"}
    result = run(code, HUGGINGFACE_HUB_CACHE=str(repository.parent), **elsewhere)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_cached_model_loads_lazily_without_the_hubs_client_and_survives_a_fork(model_folder):
    code = """
import os, sys
from langmem_tools.domain.entry import Signature
embedder = resolve_embedder(None)
assert embedder.matches(Signature(embedder.name, None)) and "onnxruntime" not in sys.modules
embedder.embed_memories(["in the parent"])
assert "huggingface_hub" not in sys.modules
if os.fork() == 0:
    embedder.embed_memories(["in the child"])
    os._exit(0)
assert os.wait()[1] == 0
"""
    result = run(code)
    assert (result.returncode, result.stderr) == (0, "")
