"""Registration with the settings chosen from the data: `hf.register`, and the steps that it takes.

A caller that reports on each target as it goes takes these steps itself:

1. `read_source` and `read_targets` turn paths, arrays and shapes into `Item`s, with an `Unreadable`
   for each file that failed. `Options` holds what the user asked for, with the points that
   `read_control_points` gives, and the images that `read_mask` does.
2. `choose_term` gives the `DataTerm` that will compare them, and `prepare_target` checks and
   aligns each `Target`.
3. `make_plan` chooses whatever the options leave open, once for all targets.
4. A `Registrar` fits the targets in turn, and gives an `Assessment` of each fit, which holds its
   `Registration`.

The other parts of hamflow may also use:

- `resample` and `apply`, to move images and shapes by a flow; `conversions_for` says what the
  second converts, and `shared_space` and `model_space` give the unit and the axes that a model
  remembers.
- `field_on` and `jacobians_on`, for a flow's displacements and det Dφ on a grid; and `field_onto`,
  for the field that warps a registration's source.
- `sampler` and `are_inside`, for an image between its voxels.
- `pick`, `present`, `refill`, `require_complete` and `require_dimension`, for specimens.
- `Objects`, a subject of several shapes; and `parts_of`, `rows_of` and `with_points`, for any item.
- `Nodes`, which stand for an image among a flow's points; and the functions beside them in
  `_nodes`, for items that hold images.
- For populations: `read_each` and `all_read` for any `Input`; `aligned_to` and `framed` for a
  target; `Stage`, `STAGE_EVALUATIONS` and `Fitted` for a search; and `for_caller`
  for its results.
- `distances_to`, from points to a shape's cells.
- `reconcile`, to put one file's shape in the unit and the order of another's, as a `Reconciled`.
- `named_kernel` and `named_hamiltonian`, and `shot_tolerance` and `check_digits` for one shot.
- `circle_to_starfish`, an example that needs no file.
- `ACTIVATIONS`, `ALIGNMENTS`, `KERNELS`, `LOSSES` and `SHAPE_KERNELS`: the names that options take.

Names are imported when first used, so that arguments are parsed and files are read without JAX.
"""

# ruff: noqa: F401

import importlib
from typing import TYPE_CHECKING

from ._names import ACTIVATIONS, ALIGNMENTS, KERNELS, LOSSES, SHAPE_KERNELS

_OFFERED = {
    "_example": ["circle_to_starfish"],
    "_fields": ["field_on", "jacobians_on"],
    "_inputs": [
        "Input",
        "Unreadable",
        "all_read",
        "read_control_points",
        "read_each",
        "read_mask",
        "read_source",
        "read_targets",
    ],
    "_kernels": ["check_digits", "named_hamiltonian", "named_kernel"],
    "_nearest": ["distances_to"],
    "_nodes": [
        "Nodes",
        "are_nodes",
        "as_given",
        "extent_of",
        "images_of",
        "leaves_of",
        "sketched",
        "voxels_of",
        "with_leaves",
        "with_voxels",
        "without_images",
    ],
    "_objects": ["Objects"],
    "_options": ["Options"],
    "_plan": ["STAGE_EVALUATIONS", "Plan", "make_plan"],
    "_reconcile": ["Reconciled", "reconcile"],
    "_register": ["for_caller", "register"],
    "_registrar": ["Assessment", "Registrar", "Stage"],
    "_applying": ["apply", "conversions_for"],
    "_resample": ["resample"],
    "_spaces": ["model_space", "shared_space"],
    "_result": ["Registration", "field_onto"],
    "_sampling": ["are_inside", "sampler"],
    "_second_start": ["Fitted"],
    "_specimens": [
        "Item",
        "parts_of",
        "pick",
        "present",
        "refill",
        "require_complete",
        "require_dimension",
        "rows_of",
        "with_points",
    ],
    "_summing": ["shot_tolerance"],
    "_targets": ["Target", "aligned_to", "framed", "prepare_target"],
    "_terms": ["DataTerm", "choose_term", "scans_of"],
}

if TYPE_CHECKING:
    from ._applying import apply, conversions_for
    from ._example import circle_to_starfish
    from ._fields import field_on, jacobians_on
    from ._inputs import (
        Input,
        Unreadable,
        all_read,
        read_control_points,
        read_each,
        read_mask,
        read_source,
        read_targets,
    )
    from ._kernels import check_digits, named_hamiltonian, named_kernel
    from ._nearest import distances_to
    from ._nodes import (
        Nodes,
        are_nodes,
        as_given,
        extent_of,
        images_of,
        leaves_of,
        sketched,
        voxels_of,
        with_leaves,
        with_voxels,
        without_images,
    )
    from ._objects import Objects
    from ._options import Options
    from ._plan import STAGE_EVALUATIONS, Plan, make_plan
    from ._reconcile import Reconciled, reconcile
    from ._register import for_caller, register
    from ._registrar import Assessment, Registrar, Stage
    from ._resample import resample
    from ._result import Registration, field_onto
    from ._sampling import are_inside, sampler
    from ._second_start import Fitted
    from ._spaces import model_space, shared_space
    from ._specimens import (
        Item,
        parts_of,
        pick,
        present,
        refill,
        require_complete,
        require_dimension,
        rows_of,
        with_points,
    )
    from ._summing import shot_tolerance
    from ._targets import Target, aligned_to, framed, prepare_target
    from ._terms import DataTerm, choose_term, scans_of
else:

    def __getattr__(name: str) -> object:
        for module, names in _OFFERED.items():
            if name in names:
                return getattr(importlib.import_module(f".{module}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
