"""`LowRankGaussian`, and the box inside which its features hold.

The kernel is in `gaussian`. Its `features` are a `tensor_product` of `axis_features`, and are NaN
outside the box. After a computation has failed, `boxes` finds out whether a point left a box, and
`escapes` finds a box that would have held the particles of a shot.

This file imports nothing, since every kernel's `apply` uses `boxes`.
"""
