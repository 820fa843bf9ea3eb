"""Registration: from a source and its targets to a geodesic for each, with the settings chosen.

`run.register` and its command take these steps. `atlas` and `regress` share the first four and the
`Registrar`, and have loops of their own.

1. `inputs` reads specimens, and makes the checked `Options`. `options` is the one table of those.
2. `terms.choice` picks the `DataTerm`, which knows all that depends on the kind of data.
3. `targets` checks each target, puts it in the source's unit, and aligns it.
4. `plan` asks the term for widths, control points and coarse scales, once for all the targets.
5. A `Registrar` turns the plan into a flow and a list of `Stage`s, which `stages.run_stages`
   minimises in turn. It then checks the fit, and makes the `Registration` of `result`.
6. `run.register_each` is the loop that does step 5 for every target.

`applying` moves further shapes and images by a fitted flow.
"""
