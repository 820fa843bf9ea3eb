"""What a model file holds of each class. Lines may be added here; a change needs a new format."""

import hamflow._serialization  # noqa: F401, which imports every class that can be saved
from hamflow._saved import SAVED_FORMS

FORMS = {
    "GeodesicFlow": "H points momenta control_points steps solver alignment layers _carries _grids",
    "CompactFlow": "_network",
    "LayerFlow": "H points layers alpha coefficients momenta",
    "ControlledFlow": "H points degree alpha coefficients momenta steps adjoint",
    "FeatureMap": "kernel points ridge alpha",
    "Chain": "blocks",
    "Model": "flow head",
    "Head": "kernel points coefficients alpha noise",
    "Trained": "model settings inputs outputs classes objective energy status evaluations columns "
    "targets stationarity",
    "Settings": "layers activation features nu ridge standardize random_state kernel head_kernel "
    "nugget head_nugget loss optimizer max_evaluations tol batch_size epochs",
    "Scaling": "mean scale",
    "KernelHamiltonian": "kernel nugget mean_field",
    "Gaussian": "width tol",
    "Cauchy": "width",
    "Matern": "width smoothness",
    "DivergenceFree": "width",
    "LowRankGaussian": "width bounds tol _axes _half",
    "AxisFeatures": "nodes basis outer inner",
    "Linear": "",
    "Activation": "activation",
    "RandomFeatures": "weights biases activation",
    "RandomFourier": "frequencies width",
    "Equivariant": "kernel group",
    "REM": "kernel patch stride",
    "Warped": "kernel warp",
    "Sum": "first second",
    "Multiple": "factor kernel",
}


def test_saved_classes_keep_their_names_and_attributes():
    found = {form.name: " ".join(form.attributes) for form in SAVED_FORMS.values()}
    assert len(found) == len(SAVED_FORMS), "two classes share a name"
    assert FORMS.items() <= found.items()
