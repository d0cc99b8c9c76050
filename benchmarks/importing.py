"""Time and peak memory of importing a large ChatGPT export: `python -m benchmarks.importing`.

The export is generated, and a cheap embedder stands in for the model, so that the figures are those
of reading and storing. Each step is a process of its own.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from tests.transfer.chats import chatgpt

TURNS_EACH = 20
WORDS = [f"word{number}" for number in range(5000)]


def write_export(path: Path, conversations: int, metadata_bytes: int) -> int:
    """Returns the size of its JSON. Most of a real export is search results and tool output."""
    words = random.Random(0)
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("conversations.json", "w", force_zip64=True) as file,
    ):
        for number in range(conversations):
            texts = [" ".join(words.choices(WORDS, k=(15, 120)[n % 2])) for n in range(TURNS_EACH)]
            conversation = chatgpt(f"c{number}", *texts)
            for node in conversation["mapping"].values():
                if node["message"]:
                    results = [{"url": "https://example.com", "snippet": "x" * 200}]
                    node["message"]["metadata"] = {"results": results * (metadata_bytes // 250)}
            file.write((b"," if number else b"[") + json.dumps(conversation).encode())
        file.write(b"]")
    with zipfile.ZipFile(path) as archive:
        return archive.getinfo("conversations.json").file_size


def run_import(label: str, export: Path, store: Path, *options: str) -> None:
    command = [sys.executable, "-m", "langmem_tools", "--store", str(store), "import", str(export)]
    command += ["--embedder", "tests.support:cheap_embedder", *options]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        said = process.stdout.read().strip()
        peak_kib = os.wait4(process.pid, 0)[2].ru_maxrss
    print(f"{label}: {time.perf_counter() - started:.0f} s, {peak_kib / 1024:.0f} MiB. {said}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=1000)
    parser.add_argument("--metadata-bytes", type=int, default=20_000, help="For each message.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_export(folder / "tiny.zip", 1, 0)
        run_import("One conversation", folder / "tiny.zip", folder / "other")
        export = folder / "export.zip"
        size = write_export(export, arguments.conversations, arguments.metadata_bytes)
        print(f"{size / 1e6:.0f} MB of JSON, {arguments.conversations * TURNS_EACH:,} turns")
        run_import("Dry run", export, folder / "store", "--dry-run")
        run_import("First import", export, folder / "store")
        run_import("Second import", export, folder / "store")


if __name__ == "__main__":
    main()
