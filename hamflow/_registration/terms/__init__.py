"""Data terms: all that a registration needs to know about one way to compare specimens.

`base.DataTerm` is the interface. A new term is a module here and a line in `TERMS`. The classes are
named by text, so that the command can list the losses without importing JAX.
"""

TERMS = {
    "landmarks": "landmarks.LandmarkTerm",
    "varifold": "measures.VarifoldTerm",
    "lenient": "measures.LenientTerm",
    "current": "measures.CurrentTerm",
    "cloud": "measures.CloudTerm",
    "image": "image_kinds.DifferenceTerm",
    "overlap": "image_kinds.OverlapTerm",
    "ncc": "image_kinds.CorrelationTerm",
    "mi": "image_kinds.InformationTerm",
}
"""The module and the class of the term for each value of the option `loss`."""
