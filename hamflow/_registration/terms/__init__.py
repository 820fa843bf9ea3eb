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
    "image": "images.DifferenceTerm",
    "overlap": "images.OverlapTerm",
    "ncc": "images.CorrelationTerm",
    "mi": "images.InformationTerm",
}
"""The module and the class of the term for each value of the option `loss`."""
