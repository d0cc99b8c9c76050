"""Progress bars for long runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY_SECONDS = 2.0


@contextmanager
def progress(label: str, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """A function that advances a bar. The bar shows only on a terminal or in a notebook."""
    from tqdm import tqdm  # Here, so that a process that only searches never imports it.

    # None leaves it to tqdm, which asks whether stderr is a terminal. A kernel's is not.
    disable = False if "ipykernel" in sys.modules else None
    with tqdm(
        desc=label, total=total, unit=f" {unit}", delay=_DELAY_SECONDS, leave=False, disable=disable
    ) as bar:
        yield bar.update
