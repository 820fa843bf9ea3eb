"""`hamflow versions`."""

import argparse

from ..._base.environment import show_versions, versions
from .._output import print_json


def run(args: argparse.Namespace) -> None:
    if args.json:
        return print_json(versions())
    show_versions()
