from langmem_tools import MemoryEngine
from tests.support import contents


def test_copy_adds_and_removes_a_key(run, ann, tmp_path):
    ann.save("Likes tea")
    sealed, plain = tmp_path / "sealed", tmp_path / "plain"
    assert "verified 1 memory" in run("copy", sealed, "--target-key", "key").stdout
    assert "is encrypted" in run("copy", sealed, plain, code=2).stderr
    assert run("copy", sealed, plain, "--encryption-key", "key", "--decrypt", "--json")[
        "is_current"
    ]
    with MemoryEngine(plain, user_id="ann") as copy:
        assert contents(copy.list_memories()) == ["Likes tea"]


def test_tenants_and_users(run, ann):
    ann.save("Likes tea")
    ann.bind(tenant_id="acme", user_id="bob").save("Has a cat")
    assert run("tenants").stdout == "acme\ndefault\n"
    assert run("users", "--tenant", "acme", "--json") == ["bob"]
