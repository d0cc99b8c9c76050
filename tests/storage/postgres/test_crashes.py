import subprocess
import sys

from tests.support import ROOT


def test_no_returned_save_is_lost_or_doubled_by_kills_and_a_restart():
    """In a process of its own, since it forks and this one has Chroma's threads."""
    command = [sys.executable, "-m", "tests.storage.postgres.crashes", "--kills=20", "--restarts=1"]
    assert "are kept once" in subprocess.check_output(command, cwd=ROOT, text=True)
