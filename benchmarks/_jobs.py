"""The jobs of `wide.py`, and the inputs that are made for them.

python benchmarks/_jobs.py FOLDER    # writes the inputs
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

LONG = 45  # seconds, beside which a cache saves too little to be worth a second run


class Command(NamedTuple):
    """A run of the command. In its words, {data} is the data's folder and {made} is `make`'s.

    Attributes:
        name: What the table calls it.
        words: The arguments of `hamflow`.
        other: Those of a like job on other input, whose cache the warm run starts with. By default
            the warm run starts with the cold run's own cache.
        first: Those of a run that makes this job's input, and is not timed.
        peers: The programs of `_image_peers.py` that can do the same, from the first two files.
    """

    name: str
    words: str
    other: str = ""
    first: str = ""
    peers: tuple[str, ...] = ()


class Call(NamedTuple):
    """A function of `_calls.py` at a size, and the function there of any peer."""

    name: str
    function: str
    size: int
    peer: str = ""


def pair(folder, source, target, options=""):
    return f"register {folder}/{source} {folder}/{target} --out out {options}"


OASIS, IBSR, SLIDES = "{data}/oasis", "{data}/truth/ibsr", "{data}/truth/histology"
TEETH, SKULLS = "{data}/truth/teeth/meshes", "{data}/truth/mouse_skulls/meshes"
SLICES = pair(OASIS, "brain1.nii.gz", "brain2.nii.gz")
MOLARS = pair(TEETH, "k04.ply", "k03.ply", "--align similarity")
STUDY = "--align similarity --test group"
TRAINING = "train {made}/table{rows}.csv --target y --out model.npz"
BOTH = "dipy", "greedy"

JOBS = [
    Command("`versions`", "versions"),
    Command("`info`, a mandible", "info {data}/mandibles/meshes/07_5c.vtk"),
    Command("`info`, a brain of 256×128×256", f"info {IBSR}/01.nii.gz"),
    Command("`demo`", "demo"),
    Command("`shoot`, 30 points", "shoot {made}/q30.csv {made}/p30.csv --width 1 --out path.npz"),
    Command(
        "`shoot`, 5,000 points", "shoot {made}/q5000.csv {made}/p5000.csv --width 1 --out path.npz"
    ),
    Command(
        "`transport`, 30 points", "transport {made}/q30.csv {made}/p30.csv {made}/p30.csv --width 1"
    ),
    Command(
        "`register`, two brain slices",
        SLICES,
        other=pair(OASIS, "brain4.nii.gz", "brain6.nii.gz"),
        peers=BOTH,
    ),
    Command(
        "`register`, brains at 3 mm",
        pair(IBSR, "01_3mm.nii.gz", "03_3mm.nii.gz", "--align affine"),
        peers=BOTH,
    ),
    Command(
        "`register`, brains at 1 mm",
        pair(IBSR, "01.nii.gz", "03.nii.gz", "--align affine"),
        peers=BOTH,
    ),
    Command(
        "`register`, two slides",
        pair(SLIDES, "kidney_HE.jpg", "kidney_PanCytokeratin.jpg", "--align affine"),
    ),
    *(
        Command(f"`register`, pictures of {name}", pair("{made}", f"a{size}.png", f"b{size}.png"))
        for name, size in [("1,580²", 1580), ("5,000²", 5000), ("60×20,000", 60)]
    ),
    Command(
        "`register`, two hippocampi",
        pair("{data}/mesh", "hippo1.vtk", "hippo2.vtk"),
        other=pair("{data}/mesh", "hippo2.vtk", "hippo1.vtk"),
    ),
    Command(
        "`register`, two molars",
        MOLARS,
        other=pair(TEETH, "k05.ply", "k06.ply", "--align similarity"),
    ),
    Command(
        "`register`, two mouse skulls",
        pair(SKULLS, "C57BL6_J.ply", "A_J.ply", "--align similarity"),
    ),
    Command(
        "`apply`, to a slice's labels",
        f"apply out/model.npz {OASIS}/labels1.nii.gz --labels --out labels.nii.gz",
        first=SLICES,
    ),
    Command(
        "`apply`, to a molar", f"apply out/model.npz {TEETH}/k04.ply --out moved.ply", first=MOLARS
    ),
    Command("`atlas`, 167 apes of 8 landmarks", f"atlas {{data}}/csv/apes.csv {STUDY}"),
    Command("`atlas`, 76 mice of 60 landmarks", f"atlas {{data}}/csv/mice_outlines.csv {STUDY}"),
    Command("`atlas`, five skulls' outlines", "atlas {data}/skulls"),
    Command(
        "`atlas`, six brain slices",
        " ".join(["atlas", *(f"{OASIS}/brain{k}.nii.gz" for k in range(1, 7))]),
    ),
    Command("`regress`, eight faces", "regress {data}/surprise --times 0,5,10,15,20,25,30,35"),
    Command(
        "`regress`, 86 figures",
        "regress {data}/starmen/shapes --time age --table {data}/starmen/visits.csv",
    ),
    Command("`train`, 300 rows", TRAINING.replace("{rows}", "300")),
    Command("`train`, 5,000 rows", TRAINING.replace("{rows}", "5000")),
    Command(
        "`predict`, 5,000 rows",
        "predict model.npz {made}/table5000.csv --out predicted.csv",
        first=TRAINING.replace("{rows}", "300"),
    ),
    Command("`study sensitivity`", "study sensitivity --problem henon-heiles"),
    Call("`hf.shoot`, 30 points", "shoot", 30, peer="scipy_shoot"),
    Call("`hf.shoot`, 3,000 points", "shoot", 3000, peer="scipy_shoot"),
    Call("its gradient, 30 points", "gradient", 30),
    Call("its gradient, 3,000 points", "gradient", 3000),
    Call("a gradient without the C++, 10,000 points", "gradient_without_cpp", 10_000),
    Call("a gradient without the C++, 100,000 points", "gradient_without_cpp", 100_000),
    Call("`hf.transport`, 300 points", "transport", 300),
    Call("`hf.fit`, 30 landmarks", "fit", 30),
    Call("`hf.fit`, 1,000 landmarks", "fit", 1000),
    Call("`hf.register`, two curves", "register_curves", 1),
    Call("`hf.register`, 60 pairs of 60 sizes", "register_curves", 60),
    Call("`hf.register`, one ape to 150", "register_targets", 150),
    Call("`hf.register`, two brain slices", "register_slices", 1),
    Call("`hf.regress`, 30 digits", "regress", 30),
    Call("`hf.resample`, 200²", "resample", 200),
    Call("`hf.resample`, 3,000²", "resample", 3000),
    Call("`FlowClassifier`, 300 rows", "classify", 300, peer="sklearn_classify"),
    Call("`FlowClassifier`, 5,000 rows", "classify", 5000, peer="sklearn_classify"),
]


def make(folder: Path):
    """Write the inputs that the data's folder does not have."""
    import hamflow as hf

    rng = np.random.default_rng(0)
    for count in (30, 5000):
        momenta = rng.normal(size=(count, 3)) * 0.5 / (1 + count / 22) ** 0.5
        np.savetxt(folder / f"q{count}.csv", rng.uniform(0, 5, (count, 3)), delimiter=",")
        np.savetxt(folder / f"p{count}.csv", momenta, delimiter=",")
    for rows in (300, 5000):
        x = rng.normal(size=(rows, 4))
        table = np.c_[x, np.sin(x[:, 0] * x[:, 1]) + x[:, 2] ** 2]
        np.savetxt(folder / f"table{rows}.csv", table, "%.5f", ",", header="a,b,c,d,y", comments="")
    for shape in [(1580, 1580), (5000, 5000), (60, 20_000)]:
        for name, values in zip("ab", textures(shape), strict=True):
            hf.io.write(folder / f"{name}{shape[0]}.png", hf.io.Image(values))


def textures(shape):
    """A picture of blobs, and the same picture bent by up to a third of a blob."""
    side = min(shape) / 12 if min(shape) > 200 else 12  # of a blob, in pixels
    blobs = np.random.default_rng(1).uniform(size=np.ceil(np.divide(shape, side)).astype(int) + 4)
    y, x = (np.arange(size, dtype="float32") / side + 2 for size in shape)
    for bend in (0, 1 / 3):
        at = np.broadcast_arrays(
            y[:, None] + bend * np.sin(x / 2), x + bend * np.cos(y / 2)[:, None]
        )
        yield ndimage.map_coordinates(blobs, at, order=2).clip(0, 1)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
