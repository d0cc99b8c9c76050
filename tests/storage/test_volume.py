from langmem_tools import export_memories
from tests.storage.crashes import open_engine


def test_more_memories_than_one_sql_statement_can_name(folder, tmp_path):
    with open_engine(folder) as memory:
        memory.save_many(f"n{number}" for number in range(33_000))
    with open_engine(folder) as memory:
        assert len({record.id for record in memory.list_memories(limit=None)}) == 33_000
        export_memories(memory, tmp_path / "all.jsonl")
        assert (tmp_path / "all.jsonl").read_text().count('"content"') == 33_000
        assert (memory.clear("user"), memory.count()) == (33_000, 0)
