"""One module for each command, with the functions `add_parser(commands)` and `run(args)`.

`hamflow --help` imports all of them, and JAX reads its settings as it is imported. So whatever
imports JAX, matplotlib or a part of SciPy is imported inside a function, after `runtime.start`.
"""
