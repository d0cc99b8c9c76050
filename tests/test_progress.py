"""A bar shows on a terminal and in a notebook, and never in a log."""

import os
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT

LONG_RUN = """
import langmem_tools.progress
from langmem_tools.embedding import resolve_embedder
langmem_tools.progress._DELAY_SECONDS = {delay}
embedder = resolve_embedder(lambda texts: [[1.0, 0.0]] * len(texts))
done = embedder.embed_memories([str(number) for number in range(200)])
"""


def test_a_pipe_gets_no_bar_even_with_ipykernel_imported():
    command = [sys.executable, "-c", "import ipykernel" + LONG_RUN.format(delay=0)]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stderr == b""


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_gets_one():
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [sys.executable, "-c", LONG_RUN.format(delay=0)]
    subprocess.run(command, cwd=ROOT, stderr=theirs, check=True)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert b"0/200" in terminal.read(4096)


def test_a_notebook_gets_one_for_long_runs_only():
    cells = [nbformat.v4.new_code_cell(LONG_RUN.format(delay=delay)) for delay in (0, 60)]
    NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=200).execute(cwd=ROOT)
    long, short = ("".join(output.text for output in cell.outputs) for cell in cells)
    assert "Embedding" in long
    assert "0/200" in long
    assert short == ""
