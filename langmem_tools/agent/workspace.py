"""The workspace that a folder belongs to, for `--workspace auto`."""

import subprocess
from pathlib import Path


def repository_of(folder: Path) -> str | None:
    """The path of the git repository around a folder. All its worktrees give the main one's."""
    command = ["git", "-C", str(folder), "rev-parse", "--path-format=absolute", "--git-common-dir"]
    try:
        found = subprocess.check_output(
            command, text=True, timeout=10, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.SubprocessError):
        return None
    git = Path(found.rstrip("\n")).resolve()
    return str(git.parent if git.name == ".git" else git)
