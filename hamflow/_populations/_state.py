"""All that the estimation of an atlas has found so far, from which it can go on."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Self

import numpy as np
from jaxtyping import Float


@dataclasses.dataclass
class Record:
    """The fits of one subject.

    Attributes:
        rounds: How many rounds have fitted it.
        objective: At the end of the latest fit, as are `energy` and `status`.
        history: Of all its fits in turn.
        stage_ends: The length of that after each coarse stage.
        error: Why it has been left out, if it has.
    """

    rounds: int = 0
    objective: float = 0.0
    energy: float = 0.0
    status: str = "interrupted"
    is_second_start: bool = False
    history: list[float] = dataclasses.field(default_factory=list)
    stage_ends: list[int] = dataclasses.field(default_factory=list)
    error: str | None = None


@dataclasses.dataclass
class State:
    """The subjects are those of a cohort's `targets`, in that order.

    Attributes:
        points: The template's that are not missing.
        voxels: Those of the template's images, if it has any.
        control_points: They are `points`, unless the plan has others.
        momenta: Each subject's.
        alignments: From the template's frame to each subject's own.
        records: Each subject's.
        history: The objective at the end of each round.
        moves: How often the template has been moved in the last stage.
        is_near: Whether the template moves so little that fits now run to their end.
        status: Why the estimation has ended, or None.
    """

    points: Float[np.ndarray, "n d"]
    voxels: Float[np.ndarray, " voxels"]
    control_points: Float[np.ndarray, "m d"]
    momenta: Float[np.ndarray, "subjects m d"]
    alignments: Float[np.ndarray, "subjects d+1 d+1"]
    records: list[Record]
    history: list[float] = dataclasses.field(default_factory=list)
    moves: int = 0
    is_near: bool = False
    status: str | None = None

    def as_arrays(self) -> dict[str, np.ndarray]:
        """For `numpy.savez`. JSON keeps every digit of the rest."""
        fields = vars(self) | {"records": list(map(vars, self.records))}
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        rest = {name: value for name, value in fields.items() if name not in arrays}
        return arrays | {"rest": np.frombuffer(json.dumps(rest).encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Undo `as_arrays`."""
        fields = json.loads(arrays["rest"].tobytes())
        fields["records"] = [Record(**record) for record in fields["records"]]
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(**fields | {name: arrays[name] for name in names & arrays.keys()})
