"""The long form of the concurrency and crash tests: `make stress`."""

import tempfile
import time
from pathlib import Path

from tqdm import tqdm

from tests.storage.crashes import AIMS, Crashes
from tests.storage.crowd import run_crowd


def main():
    with tempfile.TemporaryDirectory() as scratch:
        start = time.monotonic()
        checked = run_crowd(Path(scratch, "crowd"), processes=4, saves=500)
        seconds = time.monotonic() - start
        print(f"4 processes x 500 saves: {checked} remain, all right ({seconds:.0f} s)")

        crashes = Crashes(Path(scratch), seed=1)
        for aim in tqdm(AIMS * 40, desc="Killing", leave=False):
            crashes.kill_and_check(aim)
        for name, total in sorted(crashes.totals.items()):
            print(f"{name}: {total}")
        print("No returned save was lost or doubled, and no erased text came back.")


if __name__ == "__main__":
    main()
