"""`hamflow demo`: register one outline to another, or untangle two spirals, with no input."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ... import io
from ..._base.atomic import replacing
from .. import bars, output, runtime
from ..arguments import Commands, command
from ..output import say
from ..runs.folder import claimed, last_step

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..._flows import GeodesicFlow


def add_parser(commands: Commands) -> None:
    parser = command(commands, "demo", "register one shape to another, and draw the result")
    parser.add_argument(
        "--out",
        type=Path,
        default="hamflow-demo",
        metavar="DIR",
        help="for the results (default: hamflow-demo)",
    )
    parser.add_argument(
        "--spirals",
        action="store_true",
        help="instead, untangle two spirals by 2, 8 and 32 layers and by a continuous flow",
    )


def run(args: argparse.Namespace) -> None:
    output.check_destination(args.out, "--out")
    (_spirals if args.spirals else _starfish)(args)


def _starfish(args: argparse.Namespace) -> None:
    picture = args.out / "demo.png"
    with claimed(args.out, "demo") as folder:
        runtime.start()
        from ..._registration.example import circle_to_starfish

        say("registering a circle to a starfish; the first run spends most of its time compiling")
        circle, starfish, result = circle_to_starfish()
        report: dict[str, object] = {
            "picture": None,
            "distance": float(result.flow.length),
            "converged": result.converged,
        }

        def show() -> None:
            if args.json:
                return output.print_json(report)
            distance, count = report["distance"], result.evaluations
            print(f"The distance is {distance:.3f}, found in {count} evaluations.")

        with output.or_else(show), last_step(folder) as staged:
            io.write(staged(args.out / "source.vtk"), circle)
            io.write(staged(args.out / "target.vtk"), starfish)
            io.save(staged(args.out / "model.npz"), result.flow)
            output.save_figure(_draw(circle, starfish, result.flow), staged(picture))
    report["picture"] = picture
    show()
    if not args.json:
        print(f"The picture is {picture.absolute()}")
        print("The two shapes and the model are beside it, for `hamflow register` and `apply`.")


def _spirals(args: argparse.Namespace) -> None:
    picture, animation = args.out / "spirals.png", args.out / "spirals.gif"
    # The record has a name of its own, so that neither demo clears away the other's files.
    with claimed(args.out, "demo-spirals") as folder:
        runtime.start()
        from ... import plot
        from ...studies import untangle_spirals

        say("untangling two spirals; the first run spends most of its time compiling")
        with bars.for_study(" fits") as advance:
            classes, models, rows = untangle_spirals(advance)
        converged = all(row["converged"] for row in rows)
        report = {"picture": None, "animation": None, "converged": converged, "rows": rows}

        def show() -> None:
            if args.json:
                return output.print_json(report)
            named = [row | {"layers": row["layers"] or "continuous"} for row in rows]
            output.print_table(list(rows[0]), [list(row.values()) for row in named], digits=4)

        say("drawing")
        with output.or_else(show), last_step(folder) as staged:
            still, moving = output.new_figure(), output.new_figure()
            plot.side_by_side(models, classes=classes, label="spiral", figure=still)
            output.save_figure(still, staged(picture))
            film = plot.side_by_side_animation(
                models, classes=classes, label="spiral", figure=moving
            )
            with replacing(staged(animation)) as scratch:
                film.save(scratch, writer="pillow", dpi=80)
    report |= {"picture": picture, "animation": animation}
    show()
    if not args.json:
        print(f"The picture is {picture.absolute()}")
        print(f"The animation is {animation.absolute()}")


def _draw(source: io.Shape, target: io.Shape, flow: "GeodesicFlow") -> "Figure":
    """Draw the shape, its points' tracks and a grid at the start, half way and at the end."""
    from matplotlib.lines import Line2D

    from ... import plot
    from ...plot import GRID, MOVED, SOURCE, TARGET, add_lines, grid_lines

    lines = grid_lines(np.full(2, -1.9), np.full(2, 1.9), 31)
    path = flow.shoot(carry=lines.reshape(-1, 2))
    q, grids = np.asarray(path.q), np.asarray(path.carried).reshape(-1, *lines.shape)
    figure = output.new_figure(12, 4.8)
    for ax, k in zip(figure.subplots(1, 3), [0, len(q) // 2, len(q) - 1], strict=True):
        add_lines(ax, grids[k], color=GRID, linewidth=0.5)
        add_lines(ax, q[: k + 1, ::2].transpose(1, 0, 2), color=SOURCE, linewidth=0.8, alpha=0.6)
        (goal,) = ax.fill(*target.points.T, color=TARGET, alpha=0.25, linewidth=0)
        plot.shape(io.Shape(q[k], source.cells), ax=ax, color=MOVED if k else SOURCE)
        ax.set(title=f"$t = {float(path.t[k]):g}$", xlim=(-2.1, 2.1), ylim=(-2.1, 2.1))
        ax.set_axis_off()
    lines_by_name = {"source": SOURCE, "moved source": MOVED, "carried grid": GRID}
    marks = [goal, *(Line2D([], [], color=colour) for colour in lines_by_name.values())]
    names = ["target", *lines_by_name]
    figure.legend(marks, names, loc="outside lower center", ncols=len(names), frameon=False)
    return figure
