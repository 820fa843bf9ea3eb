"""Register images by dipy's SyN or ANTsPy's, and save where each target voxel comes from.

    python benchmarks/_image_peers.py PEER SOURCE TARGET OUT.npy

It prints one line of JSON. It imports nothing from hamflow, so a peer may have an environment of
its own. Both images must be on one grid. OUT gets the source's fractional indices at each voxel.
"""

import json
import sys
import time

import nibabel
import numpy as np


def dipy_syn(source, target):
    """With cross-correlation, and otherwise as dipy's defaults have it."""
    from dipy.align import VerbosityLevels
    from dipy.align.imwarp import SymmetricDiffeomorphicRegistration
    from dipy.align.metrics import CCMetric

    radius = min(4, (min(source.shape) // 4 - 1) // 2)  # its coarsest level must hold a window
    method = SymmetricDiffeomorphicRegistration(CCMetric(source.ndim, radius=radius))
    method.verbosity = VerbosityLevels.NONE
    start = time.perf_counter()
    mapping = method.optimize(target, source)
    seconds = time.perf_counter() - start
    return seconds, np.stack(np.indices(target.shape), -1) + mapping.get_forward_field()


def ants_syn(source, target, **options):
    """An affine stage, and then SyN."""
    import ants

    moving, fixed = (ants.from_numpy(image.astype("float32")) for image in (source, target))
    start = time.perf_counter()
    found = ants.registration(fixed, moving, "SyN", random_seed=1, **options)
    seconds = time.perf_counter() - start
    field = ants.apply_transforms(fixed, moving, found["fwdtransforms"], compose=f"{sys.argv[4]}-")
    return seconds, np.stack(np.indices(target.shape), -1) + ants.image_read(field).numpy()


def ants_syn_cc(source, target):
    """With cross-correlation, and iterations at full size too, which its default leaves out."""
    return ants_syn(source, target, syn_metric="CC", syn_sampling=4, reg_iterations=(100, 70, 50))


PEERS = {"dipy": dipy_syn, "ants": ants_syn, "ants-cc": ants_syn_cc}

if __name__ == "__main__":
    peer, *files, out = sys.argv[1:]
    seconds, origins = PEERS[peer](*(nibabel.load(file).get_fdata() for file in files))
    np.save(out, origins)
    print(json.dumps({"seconds": seconds}))
