"""The small JSON files in which one stage tells the next what it made."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from calibayes.storage.atomic import write_text


class JsonFile(BaseModel):
    file_name: ClassVar[str] = "results.json"

    def save(self, folder: Path) -> None:
        write_text(folder / self.file_name, self.model_dump_json())

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / cls.file_name).read_bytes())
