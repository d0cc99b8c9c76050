"""The hidden file in a Markdown folder that says which files an export wrote."""

import hashlib
import json
from pathlib import Path

from pydantic import BaseModel, ValidationError

from langmem_tools.engine.archive import FORMAT
from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer.files import MAX_IMPORT_BYTES, read_text, write_atomically

NAME = ".langmem-tools.json"
INDEX = "MEMORY.md"
# Where the index goes in a folder whose MEMORY.md is someone else's.
SPARE_INDEX = "MEMORY.langmem-tools.md"


class Written(BaseModel):
    # The memory's id; empty for the index.
    id: str
    # Of the text as written. An export that was interrupted leaves the old one and the new.
    digests: list[str]


class Manifest(BaseModel):
    format: int = FORMAT
    # A digest of the store and the caller whose memories these are.
    source: str = ""
    # The names are only ever compared with those in the folder, and never opened as paths.
    files: dict[str, Written] = {}

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        path = folder / NAME
        if not path.is_file():
            return cls()
        try:
            manifest = cls.model_validate_json(read_text(path, MAX_IMPORT_BYTES))
        except ValidationError:
            raise InvalidInputError(f"{path} is damaged. Delete it, and try again.") from None
        if manifest.format > FORMAT:
            raise InvalidInputError(f"{folder} was exported by a newer langmem-tools. Upgrade.")
        return manifest

    def save(self, folder: Path) -> None:
        write_atomically(folder / NAME, [json.dumps(self.model_dump(), indent=1), "\n"])

    def is_untouched(self, name: str, text: str) -> bool:
        return name in self.files and digest(text) in self.files[name].digests


def digest(text: str) -> str:
    return hashlib.sha256(text.strip().encode()).hexdigest()[:16]
