"""What hamflow raises and warns. Bad input is a plain `ValueError`."""


class SolveError(RuntimeError):
    """A computation failed on valid input: a flow blew up, or an iteration diverged."""


class HamflowWarning(UserWarning):
    """A result was produced, but something about it needs the user's attention."""
