import json


def test_an_ended_memory_is_shown_and_can_be_brought_back_by_a_prefix(run, ann):
    old = ann.save("Lives in Manchester", created_at="2025-01-08").memory.id
    assert "--still-true" in run("save", "Moved to Edinburgh", "--created-at", "2025-05-02").stderr
    lines = run("timeline", old[:6], "--timezone", "UTC").stdout.splitlines()
    assert "ended 2025-05-0" in lines[1] and "Edinburgh" in lines[2]
    assert [one["id"] for one in run("list", "--as-of", "2025-03-01", "--json")] == [old]
    run("update", old[:6], "--still-true")
    assert ann.get(old).valid_until is None
    run("update", old[:6], "--valid-until", "now")
    assert run("show", old[:6], "--json")["valid_until"]


def test_a_prefix_that_fits_several_ids_erases_nothing(run, ann):
    ids = [saved.memory.id for saved in ann.save_many(f"Note {number}" for number in range(17))]
    shared = max((id[0] for id in ids), key=[id[0] for id in ids].count)
    assert "Type more" in run("delete", shared, "--yes", code=2).stderr
    run("delete", ids[0][:9], "--yes")
    assert ann.count() == 16


def test_a_persons_data_is_exported_and_erased(run, ann):
    ann.bind(user_id="bob").save("Runs payroll", scope="tenant", subject="Ann Lee")
    person = ("ann", "--alias", "Ann Lee")
    (exported,) = json.loads(run("export-user", *person).stdout)["memories"]
    assert exported["content"] == "Runs payroll"
    assert "Runs payroll" in run("erase-user", *person, "--dry-run").stdout
    assert run("erase-user", *person, "--yes", "--json")["erased"] == 1
