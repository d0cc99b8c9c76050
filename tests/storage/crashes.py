"""Kills a writer again and again, and checks the folder after each kill."""

import json
import multiprocessing
import os
import random
import re
import time
from collections import Counter
from contextlib import suppress

from langmem_tools import MemoryEngine
from langmem_tools.storage.chroma import folder as folder_module
from tests.support import cheap_embedder

# A fork server that has only imported Chroma starts a worker in milliseconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["langmem_tools.engine", "langmem_tools.storage.chroma.client", "tests.support"]
)

AIMS = ("at random", "in an index flush", "in an erase", "in a VACUUM", "in a recovery")


def open_engine(folder, **options):
    return MemoryEngine(folder, user_id="ann", embedder=cheap_embedder, **options)


def announce_vacuums(flag):
    """Makes a file exist while this process runs VACUUM."""
    vacuum = folder_module.vacuum

    def announced(database):
        flag.touch()
        vacuum(database)
        flag.unlink()

    folder_module.vacuum = announced


def write_until_killed(folder, journal_path, seed, can_delete_open_files):
    """Saves, rewrites and deletes. Each change is journalled when it begins and when it returns."""
    folder_module.CAN_DELETE_OPEN_FILES = can_delete_open_files
    journal = os.open(journal_path, os.O_WRONLY | os.O_APPEND)
    dice = random.Random(seed)
    announce_vacuums(journal_path.with_name("vacuum"))
    memory = open_engine(folder)
    while True:
        fresh = [f"note {dice.getrandbits(64):016x}z" for _ in range(dice.choice([1, 1, 40]))]
        records = memory.list_memories(limit=50)
        old = dice.choice(records) if records else None
        action = dice.choice(["save", "save", "update", "delete"]) if old else "save"
        change = {
            "save": {"added": fresh},
            "update": {"added": fresh[:1], "outdated": [old and old.content]},
            "delete": {"erased": old and [r.content for r in (old, *memory.history(old.id))]},
        }[action]
        os.write(journal, f"{json.dumps(change)}\n".encode())
        if action == "save":
            memory.save_many(fresh)
        elif action == "update":
            memory.update(old.id, fresh[0])
        else:
            memory.delete(old.id)
        os.write(journal, b'"returned"\n')


class Crashes:
    def __init__(self, parent, seed):
        self.folder, self.journal = parent / "store", parent / "journal"
        self.dice = random.Random(seed)
        self.kept, self.erased = set(), set()
        self.totals = Counter()
        open_engine(self.folder).close()

    def kill_and_check(self, aim):
        self.unfinished_updates = []
        if aim == "in a recovery":
            self._kill("in an index flush")
        self._kill(aim)
        self._check()

    def _kill(self, aim):
        self.journal.write_text("")
        self.journal.with_name("vacuum").unlink(missing_ok=True)
        before = self._state()["holder"]
        seed = self.dice.getrandbits(64)
        arguments = (self.folder, self.journal, seed, folder_module.CAN_DELETE_OPEN_FILES)
        worker = PROCESSES.Process(target=write_until_killed, args=arguments)
        worker.start()
        try:
            self._wait(worker, lambda: self._state()["holder"] != before)
            if aim != "in a recovery":
                self._wait(worker, lambda: "returned" in self.journal.read_text())
            self._take_aim(worker, aim)
        finally:
            worker.kill()
            worker.join()
        self._read_journal()
        self.totals[f"kills {aim}"] += 1
        self.totals["kills that left work unfinished"] += any(
            self._state()[flag] for flag in ("busy", "unscrubbed")
        )

    def _take_aim(self, worker, aim):
        if aim == "in an index flush":
            (pickle,) = self.folder.glob("*/index_metadata.pickle")
            written = pickle.stat().st_mtime_ns
            self._wait(worker, lambda: pickle.stat().st_mtime_ns != written)
        elif aim == "in a VACUUM":
            journal, flag = self.folder / "chroma.sqlite3-journal", self.journal.with_name("vacuum")
            self._wait(worker, lambda: flag.exists() and journal.exists())
        else:
            if aim == "in an erase":
                self._wait(worker, lambda: self._state()["unscrubbed"])
            time.sleep(self.dice.uniform(0, 0.4 if aim == "at random" else 0.05))

    def _wait(self, worker, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert worker.is_alive(), "the writer failed by itself"
            assert time.monotonic() < deadline

    def _state(self):
        while True:
            # Read without the lock, so it can be caught half written.
            with suppress(ValueError):
                return json.loads((self.folder / "langmem-tools.state").read_bytes())

    def _read_journal(self):
        lines = [json.loads(line) for line in self.journal.read_text().splitlines()]
        for change, returned in zip(lines[::2], [*lines[1::2], None], strict=False):
            self.kept -= {*change.get("outdated", ()), *change.get("erased", ())}
            if returned:
                self.kept |= set(change.get("added", ()))
                self.erased |= set(change.get("erased", ()))
                self.totals["returned saves"] += len(change.get("added", ()))
                self.totals["returned erases"] += "erased" in change
            elif "outdated" in change:
                self.unfinished_updates.append({*change["added"], *change["outdated"]})

    def _check(self):
        with open_engine(self.folder) as memory:
            stored = [record.content for record in memory.list_memories(limit=None)]
            assert len(stored) == len(set(stored)), "a save was doubled"
            assert self.kept <= set(stored), "a returned save was lost"
            assert not self.erased & set(stored), "an erased memory is back"
            for either in self.unfinished_updates:
                assert len(either & set(stored)) == 1, "an update was half applied"
            for text in self.dice.sample(stored, min(5, len(stored))):
                assert memory.search(text, min_similarity=0)[0].memory.content == text
            self.kept = set(stored)
        files = b"".join(path.read_bytes() for path in self.folder.rglob("*") if path.is_file())
        on_disk = {match.decode() for match in re.findall(rb"note [0-9a-f]{16}z", files)}
        assert self.kept <= on_disk
        assert not self.erased & on_disk, "erased text is in the files"
