import json

import pytest

CASES = [
    {"message": "Where do I live?", "must": ["Sheffield"]},
    {"message": "What is my PIN?", "must": ["0042"]},
]
YAML = """Cases:
- Message: Where do I live?
  must: Sheffield

- message: What is my PIN?
  must: [0042]
"""


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("cases.json", json.dumps(CASES, indent="\t").encode("utf-8-sig")),
        ("cases.JSONL", "\r\n\r\n".join(map(json.dumps, CASES)).encode()),
        ("cases.yaml", YAML.encode("utf-16")),
    ],
)
def test_it_prints_the_pass_rate_and_each_miss(run, ann, tmp_path, name, data):
    id = ann.save("Lives in Sheffield").memory.id
    (file := tmp_path / name).write_bytes(data)
    printed = run("evaluate", file).stdout
    assert "Passed 1 of 2 (50%)" in printed and "0042    not stored" in printed
    assert run("evaluate", file, "--json", "--fail-under", 0.6, code=1)["pass_rate"] == 0.5
    assert ann.get(id).access_count == 0


@pytest.mark.parametrize("text", ["message,must\nHello,tea\n", "[{", ""])
def test_another_kind_of_file_is_refused(run, tmp_path, text):
    (file := tmp_path / "cases.txt").write_text(text)
    assert "JSON or YAML" in run("evaluate", file, code=2).stderr
