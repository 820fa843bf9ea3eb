"""Write the manual's table of options again, from the one table in the code.

python scripts/options_page.py
"""

import re
from pathlib import Path

from hamflow._registration.options import ROWS, described

PAGE = Path(__file__).parents[1] / "docs/shapes/options.md"


def row_of(name):
    row = ROWS[name]
    meaning, default = described(name, "register").replace("|", r"\|").split(" Default: ")
    meaning += f" Only `{row.only_for}` has it." if row.only_for else ""
    others = "".join(f"; for `{function}`, {own}" for function, own in row.default_for.items())
    meaning = meaning.replace("*", r"\*")
    return f"| `{name}` | {meaning} | {default.removesuffix('.')}{others} |\n"


def page():
    head = "| option | meaning | default |\n|---|---|---|\n"
    table = head + "".join(map(row_of, ROWS))
    return re.sub(re.escape(head) + r"(\|.*\n)*", lambda _: table, PAGE.read_text("utf-8"), count=1)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
