"""`hamflow versions`: show the libraries, the devices and the kernel sums in use."""

import argparse

from ..arguments import Commands, command
from ..output import print_json


def add_parser(commands: Commands) -> None:
    command(commands, "versions", "show the libraries, the devices and the kernel sums in use")


def run(args: argparse.Namespace) -> None:
    from ..._base.environment import show_versions, versions

    if args.json:
        return print_json(versions())
    show_versions()
