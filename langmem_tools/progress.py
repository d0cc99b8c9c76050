"""Progress bars for long runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY_SECONDS = 2.0


@contextmanager
def progress(label: str, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """A function that advances a bar. The bar shows only on a terminal or in a notebook."""
    # A kernel's stderr is no terminal, but a notebook redraws a line as one does.
    if not (sys.stderr and (sys.stderr.isatty() or type(sys.stderr).__name__ == "OutStream")):
        yield lambda done: None
        return
    from tqdm import tqdm  # Here, so that a process that shows no bar never imports it.

    with tqdm(desc=label, total=total, unit=f" {unit}", delay=_DELAY_SECONDS, leave=False) as bar:
        yield bar.update
