"""All that the estimation of an atlas has found so far, from which it can go on."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Self

import numpy as np
from jaxtyping import Float

_RECORDS = "records", "opening_records"


@dataclasses.dataclass
class Record:
    """What is kept of one subject's fits.

    Attributes:
        rounds: How many rounds have fitted the subject.
        objective: The objective at the end of the latest fit.
        energy: E at the end of the latest fit.
        status: Why the latest fit ended.
        is_second_start: Whether Levenberg–Marquardt made the latest fit.
        history: The histories of all the fits, one after the other.
        stage_ends: The length of `history` after each coarse stage.
        error: Why the subject has been left out, if it has.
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
    """The template and the subjects' momenta. The subjects are a cohort's `targets`, in order.

    Attributes:
        points: The points that a flow moves for the template.
        voxels: The values of the template's images, if it has any.
        control_points: Where the momenta sit, which is on `points` unless the plan has others.
        momenta: Each subject's initial momenta.
        alignments: From the template's frame to each subject's own.
        records: What is kept of each subject's fits.
        opening_momenta: The momenta as they were when the present round began.
        opening_records: The records as they were then. With both, the round can be taken again.
        most_moves: The limit on `moves` under which the present round has been fitted.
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
    opening_momenta: Float[np.ndarray, "subjects m d"]
    opening_records: list[Record]
    most_moves: int
    history: list[float] = dataclasses.field(default_factory=list)
    moves: int = 0
    is_near: bool = False
    status: str | None = None

    def opened(self) -> Self:
        """The state at the start of a round, which it will remember for `rewound`."""
        records = [dataclasses.replace(record) for record in self.records]
        return dataclasses.replace(
            self, opening_momenta=self.momenta.copy(), opening_records=records
        )

    def rewound(self) -> Self:
        """The state from before any fit of the present round, or of the last if it has ended."""
        return dataclasses.replace(
            self,
            momenta=self.opening_momenta,
            records=self.opening_records,
            history=self.history if self.status is None else self.history[:-1],
            status=None,
        ).opened()

    def as_arrays(self) -> dict[str, np.ndarray]:
        """The state as arrays for `numpy.savez`. JSON keeps every digit of the other fields."""
        fields = vars(self) | {name: list(map(vars, vars(self)[name])) for name in _RECORDS}
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        rest = {name: value for name, value in fields.items() if name not in arrays}
        return arrays | {"rest": np.frombuffer(json.dumps(rest).encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Undo `as_arrays`."""
        fields = json.loads(arrays["rest"].tobytes())
        fields |= {name: [Record(**record) for record in fields[name]] for name in _RECORDS}
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(**fields | {name: arrays[name] for name in names & arrays.keys()})
