"""The small JSON files in which a pipeline stage describes its outputs to later stages."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from calibayes.storage.atomic import write_text


class JsonFile(BaseModel, defer_build=True):
    """A pydantic model that is stored as a JSON file with a fixed name."""

    file_name: ClassVar[str] = "results.json"

    def save(self, folder: Path) -> None:
        """Write this object to its JSON file in the given folder."""
        write_text(folder / self.file_name, self.model_dump_json())

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the object from its JSON file in the given folder."""
        return cls.model_validate_json((folder / cls.file_name).read_bytes())
