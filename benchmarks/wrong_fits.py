"""Make fits that are known to be wrong, and count how many of them hamflow doubts.

    python benchmarks/wrong_fits.py DATA

DATA is the folder that the tests know as HAMFLOW_TEST_DATA. A fit is wrong because a bad option is
forced on a case of `truth.py`, whose measure is then printed, or because it pairs two subjects that
have nothing to do with each other.
"""

import argparse
import warnings
from pathlib import Path

import jax
import numpy as np
import truth
from _timing import print_machine, print_row
from images import read

import hamflow as hf

BAD_OPTIONS = [
    (truth.teeth, True, {"mirror": "never"}),
    (truth.teeth, False, {"mirror": "always"}),
    (truth.teeth, True, {"align": "none"}),
    (truth.teeth, "k08", {"max_evaluations": 3}),
    (truth.skulls, "CAST_EIJ", {"loss": "varifold"}),
    (truth.histology, "kidney_PanCytokeratin", {"nu": 0.3}),
    (truth.histology, "lung_CD31", {"mirror": "always"}),
    (truth.histology, "lung_proSPC", {"align": "none"}),
    (truth.c, "half to whole", {"loss": "ncc"}),
    (truth.c, "half to whole", {"loss": "image"}),
    (truth.t1_pd, "T1 to PD", {"loss": "ncc"}),
    (truth.t1_pd, "T1 to PD", {"loss": "image"}),
    (truth.oasis, "1 to 2", {"nu": 1e4}),
    (truth.oasis, "2 to 5", {"width": 40.0}),
]
"""A group, the name of a case or else whether the case is to be a mirrored one, and the options."""

UNRELATED = [
    ("truth/teeth/meshes/k04.ply", "mandibles/meshes/07_5c.vtk", "similarity"),
    ("truth/teeth/meshes/k04.ply", "mesh/hippo1.vtk", "similarity"),
    ("mesh/hippo1.vtk", "mesh/spot_triangulated_reduced.obj", "similarity"),
    ("brain_structures/s1/amygdala.vtk", "brain_structures/s2/hippocampus.vtk", "similarity"),
    ("mesh/spot_triangulated_reduced.obj", "mesh/human.ply", "similarity"),
    ("skulls/skull_sapiens.vtk", "starmen/shapes", "similarity"),
    ("truth/histology/kidney_HE.jpg", "truth/histology/lung_HE.jpg", "affine"),
    ("oasis/brain1.nii.gz", "truth/c/whole.nii.gz", "similarity"),
    ("oasis/brain2.nii.gz", "other/CT_2D_head_fixed.mha", "similarity"),
    ("truth/c/half.nii.gz", "truth/t1_pd/t1.nii.gz", "similarity"),
]


def forced(data):
    """Each fit with a bad option: what it is, its measure against the truth, and its result."""
    for group, wanted, options in BAD_OPTIONS:
        case = next(case for case in group(data) if wanted in (case.name, case.is_mirrored))
        row = truth.fitted(case, **options)
        yield f"{group.__name__}, {case.name}, {options}", f"{row.measures[2]:.3g}", row.result


def unrelated(data):
    """The same for subjects that do not correspond, which have no measure."""
    for *names, align in UNRELATED:
        source, target = (hf.io.read(data / name)[0] for name in names)
        yield f"{source.name} to {target.name}", "", hf.register(source, target, align=align)
    first, second = (read(data / f"oasis/brain{k}.nii.gz") for k in (3, 4))
    upside_down = hf.io.Image(second.values[::-1, ::-1], affine=second.affine)
    yield "a brain to another, back to front", "", hf.register(first, upside_down)
    marks = [read(data / f"truth/mouse_skulls/landmarks/{name}.csv") for name in ("A_J", "NZO")]
    for order in np.r_[:20, 21, 20, 22:51], np.r_[:20, 25:30, 20:25, 30:51]:
        result = hf.register(marks[0].points, marks[1].points[order], align="similarity")
        count = np.sum(order != np.arange(51))
        yield f"skulls with {count} of 51 landmarks out of order", "", result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", hf.HamflowWarning)  # the table has the doubts
    print_machine("jax")
    print_row("fit", "measure", "score", "doubts", header=True)
    are_doubted = []
    for fits in forced, unrelated:
        for name, measure, result in fits(data):
            print_row(name, measure, f"{result.score:.2f}", " ".join(result.doubts))
            are_doubted.append(bool(result.doubts))
    print(f"\n{sum(are_doubted)} of {len(are_doubted)} have doubts.")


if __name__ == "__main__":
    main()
