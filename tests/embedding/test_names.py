"""Embedders named by text, against a hub and a provider that run on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import onnxruntime
import pytest

from langmem_tools import ConfigurationError, MemoryEngine
from langmem_tools.embedding import onnx, resolve_embedder
from tests.support import ROOT, cheap_embedder, contents

COMMIT = "a" * 40


@contextmanager
def answering(answer):
    """The URL of a server at which `answer(path, body)` gives the bytes of each reply."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = answer(unquote(urlsplit(self.path).path), sent)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_POST = reply

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def embed_from_hub(name, repository, cache):
    """Embed in a process whose hub serves one folder. Returns the process and the paths asked."""
    asked = []

    def hub(path, body):
        asked.append(path)
        if "/resolve/" in path:
            return (repository / path.partition("/resolve/")[2].partition("/")[2]).read_bytes()
        names = [str(file.relative_to(repository)) for file in repository.rglob("*.*")]
        return json.dumps(
            [{"type": "file", "path": n, "size": 1, "oid": n} for n in names]
        ).encode()

    code = f"""
from langmem_tools.embedding import resolve_embedder
print(resolve_embedder({name!r}).embed_memories(["tea"])[0].vectors.shape)
"""
    with answering(hub) as url:
        hub_settings = {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "0"}
        environment = os.environ | hub_settings | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        command = [sys.executable, "-c", code]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    return done, asked


@pytest.fixture
def built_in():
    return onnx.from_hub(onnx.BUILT_IN, ["onnx/model_quantized.onnx"])


@pytest.fixture
def repository(tmp_path, built_in):
    (tmp_path / "repository" / "onnx").mkdir(parents=True)
    (tmp_path / "repository" / "tokenizer.json").symlink_to(built_in.tokenizer)
    return tmp_path / "repository"


def test_a_hub_model_comes_with_the_weights_in_its_second_file(repository, built_in, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(repository / "onnx" / "model.onnx")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "model.onnx_data"
    )
    onnxruntime.InferenceSession(str(built_in.weights), options)
    assert (repository / "onnx" / "model.onnx_data").stat().st_size > 10**7

    done, _ = embed_from_hub("acme/large", repository, tmp_path / "cache")
    assert done.stdout == "(1, 384)\n", done.stderr
    done, asked = embed_from_hub("acme/large", repository, tmp_path / "cache")
    assert (done.stdout, asked) == ("(1, 384)\n", [])


def test_the_built_in_model_is_fetched_at_one_revision(repository, built_in, tmp_path):
    (repository / "onnx" / "model_quantized.onnx").symlink_to(built_in.weights)
    done, asked = embed_from_hub(None, repository, tmp_path / "cache")
    assert done.stdout == "(1, 384)\n", done.stderr
    assert all("751bff37182d" in path for path in asked if onnx.BUILT_IN in path)


def test_a_repository_without_onnx_files_is_refused(repository, tmp_path):
    done, _ = embed_from_hub("acme/torch-only", repository, tmp_path / "cache")
    assert "ConfigurationError: acme/torch-only has no ONNX form" in done.stderr


def test_a_folder_comes_before_a_hub_name(repository, built_in, monkeypatch):
    (repository / "onnx" / "tokenizer.json").symlink_to(built_in.tokenizer)
    (repository / "onnx" / "model.onnx").symlink_to(built_in.weights)
    monkeypatch.chdir(repository.parent)
    assert resolve_embedder("repository/onnx").name == str(repository / "onnx")
    assert resolve_embedder(onnx.BUILT_IN).matches(resolve_embedder(None).signature())


def test_a_mapping_holds_an_onnx_models_arguments():
    other = resolve_embedder({"model": onnx.BUILT_IN, "pooling": "cls"})
    assert not other.matches(resolve_embedder(None).signature())
    with pytest.raises(ConfigurationError, match="query_prefix"):
        resolve_embedder({"model": onnx.BUILT_IN, "prefix": "query: "})


def test_provider_and_model_go_to_langchain(monkeypatch):
    pytest.importorskip("langchain_openai")
    models = set()

    def provider(path, body):
        request = json.loads(body)
        models.add(request["model"])
        # LangChain sends token numbers, which serve as words.
        vectors = cheap_embedder([" ".join(map(str, tokens)) for tokens in request["input"]])
        data = [{"index": n, "embedding": vector.tolist()} for n, vector in enumerate(vectors)]
        return json.dumps({"data": data}).encode()

    with answering(provider) as url:
        monkeypatch.setenv("OPENAI_API_BASE", url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with MemoryEngine(":memory:", embedder="openai:text-embedding-3-small") as memory:
            memory.save_many(["Likes green tea", "Owns a kayak"])
            assert contents(memory.search("green tea"))[0] == "Likes green tea"
    assert models == {"text-embedding-3-small"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("opnai:text-embedding-3-small", "Provider 'opnai' is not supported"),
        ("cohere:embed-v4", "langchain.cohere"),
        ("tests.support:cheap", "has no attribute 'cheap'"),
        ("all-MiniLM-L6-v2", "owner/name"),
    ],
)
def test_a_name_that_leads_nowhere_says_why(name, message):
    with pytest.raises(ConfigurationError, match=message):
        resolve_embedder(name)
