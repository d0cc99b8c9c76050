"""Reading and writing files, and saying where in one a fault is.

Text is read in any Unicode encoding and written atomically. `Place` names a line for a message, and
`Report` collects what an import passes over.
"""

import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from langmem_tools.errors import InvalidInputError
from langmem_tools.printable import printable

MAX_IMPORT_BYTES = 256 * 2**20
_PIECE_CHARS = 2**20


@dataclass(frozen=True)
class Place:
    """Where a memory begins in a file, and the lines of its fields if they are known."""

    file: str
    line: int = 1
    lines: Mapping[str, int] = field(default_factory=dict)
    # Such as `conversation 6f1c`, for a file that is all on one line.
    part: str = ""

    def __str__(self) -> str:
        return printable(f"{self.file}, line {self.line}{self.part and f', {self.part}'}")

    def error(self, problem: object, field: str = "") -> InvalidInputError:
        return InvalidInputError(
            f"{replace(self, line=self.lines.get(field, self.line))}: {problem}"
        )


@dataclass
class Report:
    # The file or folder.
    name: str
    strict: bool = False
    is_folder: bool = False
    skipped: list[str] = field(default_factory=list)
    # Those of the skips that a strict import would have stopped at.
    faults: list[str] = field(default_factory=list)

    @contextmanager
    def skipping(self, allowed: bool = True) -> Iterator[None]:
        """A fault in this block costs one note, not the import."""
        try:
            yield
        except InvalidInputError as error:
            if self.strict or not allowed:
                raise
            self.skipped.append(str(error))
            self.faults.append(str(error))

    def explain_nothing(self) -> None:
        """For an import that found nothing to take, which must not pass for a success."""
        if self.faults and not self.is_folder:
            raise InvalidInputError(self.faults[0])
        if not self.skipped:
            self.skipped.append(f"{printable(self.name)}: this holds no memories.")


def check_path(path: object) -> Path:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise InvalidInputError("path must name a file or a folder.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises on an unknown user)


@contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InvalidInputError(
            f"Cannot {action} {printable(str(path))}: {error.strerror or error}."
        ) from error


def read_text(path: Path, limit: int) -> str:
    with explained("read", path), path.open("rb") as file:
        # A pipe has no size, so the read is bounded as well.
        check_size(str(path), size := os.fstat(file.fileno()).st_size, limit)
        return decode(file.read() if size else file.read(limit + 1), str(path), limit)


def read_pieces(stream: IO[bytes], name: str) -> Iterator[str]:
    """UTF-8 text a piece at a time, for a file that may be too large to hold."""
    text = io.TextIOWrapper(stream, "utf-8-sig")
    try:
        yield from iter(lambda: text.read(_PIECE_CHARS), "")
    except UnicodeDecodeError:
        raise Place(name).error("this is not UTF-8 text. Import it as it was exported.") from None


def check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise InvalidInputError(
            f"{printable(name)} is too large: the limit is {limit // 2**20} MiB. Split it."
        )


def decode(data: bytes, name: str, limit: int) -> str:
    """Text in any Unicode encoding, with line feeds for line endings."""
    check_size(name, len(data), limit)
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise Place(name, line).error("this is not Unicode text. Save the file as UTF-8.") from None
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if (null := text.find("\0")) >= 0:
        raise Place(name, text.count("\n", 0, null) + 1).error(
            "this is binary data, not text. If the file is compressed, unpack it."
        )
    # Ctrl-Z is how some Windows tools end a file.
    return text.lstrip("\ufeff").removesuffix("\x1a")


def write_atomically(path: Path, pieces: Iterable[str], *, durable: bool = True) -> None:
    """Readers see the old file or the whole new one. A new file is private to its owner."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".langmem-tools-", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            file.writelines(pieces)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, name)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def write(path: Path, pieces: Iterable[str]) -> None:
    if path.exists() and not path.is_file():
        # A pipe or a device is written to, never replaced.
        with path.open("w", encoding="utf-8", newline="") as stream:
            stream.writelines(pieces)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path.resolve(), pieces)
