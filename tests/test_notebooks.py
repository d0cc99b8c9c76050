"""The notebooks and the docs page, run in a real kernel, whose event loop is always running."""

import copy
import os
import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT, code_in

NOTEBOOKS = ROOT / "notebooks"


def run_each_cell_twice(notebook):
    """The code cells after their first runs, and after their second."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells = [copy.deepcopy(cell) for cell in cells for _ in range(2)]
    for number, cell in enumerate(notebook.cells):
        cell.id = str(number)
    keyless = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    keyless.pop("MPLBACKEND", None)
    NotebookClient(notebook, timeout=200).execute(cwd=NOTEBOOKS, env=keyless)
    return notebook.cells[::2], notebook.cells[1::2]


def run(name):
    return run_each_cell_twice(nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4))


def shown(cells, source):
    """What the last cell with this in its source printed or showed as HTML."""
    cell = [cell for cell in cells if source in cell.source][-1]
    return "".join(o.get("text") or o.data.get("text/html", "") for o in cell.outputs)


def test_quick_start():
    first, second = run("01_quick_start")
    assert "created" in shown(first, "save_many")
    assert "created" not in shown(second, "save_many")
    assert "TypeScript strict mode" in shown(first, "memory.search")
    assert "peanuts" in shown(first, "print(block.text)")
    assert "1 deleted" in shown(first, 'forget("Has a dog')
    at_the_end = shown(second, "reopened")
    assert at_the_end.count("<tr>") == 1 + 5
    assert not re.search("Rex|Lisbon|Python", at_the_end)


def test_two_frameworks():
    for cells in run("02_two_frameworks"):
        assert "strict mode" in shown(cells, "get_memory_context")
        assert "Berlin" in shown(cells, '"ann", "Where do I live?"')
        assert "Berlin" not in shown(cells, '"bob", "Where do I live?"')
        assert shown(cells, "forget_memory").count("<tr>") == 1 + 1


def test_ranking_and_forgetting():
    first, second = run("03_ranking_and_forgetting")
    assert sum("image/png" in o.get("data", {}) for cell in first for o in cell.outputs) == 4
    assert shown(first, "QUERY =") == shown(second, "QUERY =") != ""


def test_six_months():
    first, _ = run("04_six_months")
    assert "Manchester" in shown(first, "as_of=")
    assert "Keep answers short" in shown(first, "memory.profile()")
    assert "dentist" in shown(first, "What's coming up?")
    assert "Passed 7 of 9" in shown(first, "evaluate(memory")


def test_three_languages():
    first, _ = run("05_three_languages")
    assert "Wastl" in shown(first, "memory.search")
    assert "fresas" in shown(first, "Erdbeerkuchen")
    assert "Vigo" in shown(first, "Me he mudado") and "Granada" not in shown(first, "Me he mudado")
    assert "Granada" in shown(first, "früher")
    assert "歯医者" in shown(first, "¿Qué tengo mañana?")
    assert "1 deleted" in shown(first, 'forget("olvida')


def test_the_code_in_the_docs_runs():
    cells = map(nbformat.v4.new_code_cell, code_in("docs/jupyter.md"))
    for ran in run_each_cell_twice(nbformat.v4.new_notebook(cells=list(cells))):
        assert all("strict mode" in shown([cell], "") for cell in ran)


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_stored_with_the_outputs_of_one_clean_run(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert outputs and not any(
        o.output_type == "error" or o.get("name") == "stderr" for o in outputs
    )
