"""Several processes at work on one folder."""

import random
from concurrent.futures import ProcessPoolExecutor

from tests.storage.crashes import PROCESSES, open_engine


def work(folder, name, saves):
    """Saves, mixed with every other kind of call. Returns the texts that should remain."""
    dice = random.Random(name)
    kept = {}
    with open_engine(folder) as memory:
        for number in range(saves):
            text = f"worker {name} note {name}x{number}"
            saved = memory.save(text)
            assert saved.status == "created"
            kept[saved.memory.id] = text
            id = dice.choice(list(kept))
            if number % 5 == 0:
                found = memory.search(kept[id], min_similarity=0)
                assert found[0].memory.id == id, (kept[id], found)
            if number % 10 == 3:
                kept[id] = memory.update(id, f"rewritten as {name}y{number}").content
                memory.save(f"the last word is {name}{number}", topic="last word")
            if number % 25 == 7:
                assert [match.memory.id for match in memory.forget(kept.pop(id)).deleted] == [id]
    return kept


def run_crowd(folder, processes, saves):
    """Returns how many memories were checked."""
    with ProcessPoolExecutor(processes, PROCESSES) as pool:
        results = [pool.submit(work, folder, name, saves) for name in range(processes)]
        expected = {id: text for result in results for id, text in result.result().items()}
    with open_engine(folder) as memory:
        records = memory.list_memories(limit=None)
        assert {record.id: record.content for record in records if not record.topic} == expected
        (slot,) = [record for record in records if record.topic]
        assert len(memory.history(slot.id)) + 1 == processes * len(range(3, saves, 10))
        for id, text in expected.items():
            assert id in [match.memory.id for match in memory.search(text, touch=False)]
    return len(expected)
