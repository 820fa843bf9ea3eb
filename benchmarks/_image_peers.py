"""Register images by dipy, greedy or ANTsPy, and save where each target voxel comes from.

    python benchmarks/_image_peers.py PEER SOURCE TARGET OUT.npy

It prints one line of JSON. It imports nothing from hamflow, so a peer may have an environment of
its own. OUT gets the source's fractional indices at each voxel of the target. If the two images are
on different grids, the peer first aligns them in its own quickest way, and that is timed too.
"""

import json
import sys
import time

import nibabel
import numpy as np


def plain(file):
    """The image's values, and the affine matrix of as many dimensions as the values have."""
    image = nibabel.squeeze_image(nibabel.load(file))
    kept = [*range(image.ndim), 3]
    return image.get_fdata(), image.affine[np.ix_(kept, kept)]


def mapped(matrix, points):
    return points @ matrix[:-1, :-1].T + matrix[:-1, -1]


def voxels_of(values):
    return np.stack(np.indices(values.shape), -1)


def dipy_syn(source_file, target_file):
    """With cross-correlation, and otherwise as dipy's defaults have it."""
    from dipy.align import VerbosityLevels
    from dipy.align.imaffine import transform_centers_of_mass
    from dipy.align.imwarp import SymmetricDiffeomorphicRegistration
    from dipy.align.metrics import CCMetric

    (source, from_source), (target, from_target) = plain(source_file), plain(target_file)
    radius = min(4, (min(source.shape) // 4 - 1) // 2)  # its coarsest level must hold a window
    method = SymmetricDiffeomorphicRegistration(CCMetric(source.ndim, radius=radius))
    method.verbosity = VerbosityLevels.NONE
    start = time.perf_counter()
    if source.shape == target.shape and source.ndim == 2:
        mapping = method.optimize(target, source)
        return time.perf_counter() - start, voxels_of(target) + mapping.get_forward_field()
    shift = None
    if not np.array_equal(from_source, from_target) or source.shape != target.shape:
        shift = transform_centers_of_mass(target, from_target, source, from_source).affine
    mapping = method.optimize(
        target, source, static_grid2world=from_target, moving_grid2world=from_source, prealign=shift
    )
    seconds = time.perf_counter() - start
    places = mapped(from_target, voxels_of(target).reshape(-1, target.ndim))
    origins = mapped(np.linalg.inv(from_source), mapping.transform_points(places))
    return seconds, origins.reshape(*target.shape, -1)


def greedy(source_file, target_file):
    """With cross-correlation and the iterations that greedy's own guide gives."""
    import picsl_greedy
    import SimpleITK as sitk

    moving, fixed = (sitk.ReadImage(file, sitk.sitkFloat32) for file in (source_file, target_file))
    dim = fixed.GetDimension()
    tool = picsl_greedy.Greedy2D() if dim == 2 else picsl_greedy.Greedy3D()
    common = f"-V 0 -i fixed moving -m NCC {'4x4' if dim == 2 else '2x2x2'} -n 100x50x10"
    is_apart = (moving.GetOrigin(), moving.GetSize()) != (fixed.GetOrigin(), fixed.GetSize())
    start = time.perf_counter()
    tool["fixed"], tool["moving"] = fixed, moving
    if is_apart:
        tool.execute(f"{common} -a -dof 12 -ia-image-centers -o pose", pose=None)
    tool.execute(f"{common} {'-it pose' if is_apart else ''} -o warp", warp=None)
    seconds = time.perf_counter() - start

    def affine_of(image):
        matrix = np.eye(dim + 1)
        matrix[:-1, :-1] = np.reshape(image.GetDirection(), (dim, dim)) * image.GetSpacing()
        matrix[:-1, -1] = image.GetOrigin()
        return matrix

    field = np.moveaxis(sitk.GetArrayFromImage(tool["warp"]).T, 0, -1)
    places = mapped(affine_of(fixed), voxels_of(field[..., 0])) + field
    if is_apart:  # greedy's matrices are in RAS, and its fields in LPS
        flip = np.diag([-1.0, -1.0, 1.0, 1.0][: dim + 1])
        places = mapped(flip @ tool["pose"] @ flip, places)
    return seconds, mapped(np.linalg.inv(affine_of(moving)), places)


def ants_syn(source_file, target_file, **options):
    """An affine stage, and then SyN. Both images must be on one grid."""
    import ants

    source, target = plain(source_file)[0], plain(target_file)[0]
    moving, fixed = (ants.from_numpy(image.astype("float32")) for image in (source, target))
    start = time.perf_counter()
    found = ants.registration(fixed, moving, "SyN", random_seed=1, **options)
    seconds = time.perf_counter() - start
    field = ants.apply_transforms(fixed, moving, found["fwdtransforms"], compose=f"{sys.argv[4]}-")
    return seconds, voxels_of(target) + ants.image_read(field).numpy()


def ants_syn_cc(source, target):
    """With cross-correlation, and iterations at full size too, which its default leaves out."""
    return ants_syn(source, target, syn_metric="CC", syn_sampling=4, reg_iterations=(100, 70, 50))


PEERS = {"dipy": dipy_syn, "greedy": greedy, "ants": ants_syn, "ants-cc": ants_syn_cc}

if __name__ == "__main__":
    peer, source, target, out = sys.argv[1:]
    seconds, origins = PEERS[peer](source, target)
    np.save(out, origins.astype("float32"))
    print(json.dumps({"seconds": seconds}))
