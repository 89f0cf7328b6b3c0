"""What a user may say about a score file, as flags or under `read:` in params.yaml."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each is needed only where a file is ambiguous, and an error then asks for it."""

    scores: Literal["logits", "probabilities"] | None = None
    label_column: str | None = None
    id_columns: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    first_label: Literal[0, 1] | None = None
