"""A real `chroma run` on loopback, and a client held to Chroma Cloud's quotas."""

import json
import subprocess
import sys
import time
from pathlib import Path

import chromadb
import httpx

from tests.support import free_port


class ChromaServer:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        command = [Path(sys.executable).with_name("chroma"), "run", "--path", self.folder]
        command += ["--host", "127.0.0.1", "--port", str(self.port)]
        self.process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        )
        with httpx.Client() as client:
            for _ in range(1200):
                try:
                    client.get(f"{self.url}/api/v2/heartbeat")
                    return self
                except httpx.TransportError:
                    time.sleep(0.05)
        raise RuntimeError("chroma run did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def new_database(self, name):
        """The URL of an empty store."""
        httpx.post(f"{self.url}/api/v2/tenants/default_tenant/databases", json={"name": name})
        return f"{self.url}?database={name}"

    def cloud_like_client(self, **place):
        client = chromadb.HttpClient("127.0.0.1", self.port, **place)
        client._server._session.event_hooks["request"].append(_enforce_quotas)
        return client


def _enforce_quotas(request):
    body = json.loads(request.content or "{}")
    assert len(body.get("ids") or ()) <= 300
    assert all(len(id.encode()) <= 128 for id in body.get("ids") or ())
    if request.url.path.endswith("/get"):
        assert body["ids"] or body["limit"] <= 300
        for condition in (body["where"] or {}).values():
            assert not isinstance(condition, dict) or len(condition.get("$in", ())) <= 8
    for row in body.get("metadatas") or ():
        assert len(row) <= 32
        assert all(len(k.encode()) <= 36 and len(str(v).encode()) <= 4096 for k, v in row.items())
