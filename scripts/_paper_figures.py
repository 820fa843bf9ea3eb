"""The paper's figures, from the rows of one experiment."""

import numpy as np
from matplotlib.figure import Figure

from hamflow._base.atomic import replacing


def draw(name, rows, folder):
    images = name in ("mnist", "fashion")
    error = "error, %" if images else "MSE"
    percent = 100 if images else 1
    _save(
        _against_n(
            rows,
            {
                f"training {error}": lambda row: percent * row["train_error"],
                f"test {error}": lambda row: percent * row["test_error"],
                "objective": lambda row: row["objective"],
            },
            log=name == "synthetic",
        ),
        folder / f"{name}-errors.png",
    )
    deep = [row for row in rows if row["layers"]]
    if deep:
        measures = {
            "energy E": lambda row: row["energy"],
            "E/L², as in the paper": lambda row: row["energy"] / row["layers"] ** 2,
        }
        _save(_against_n(deep, measures, log=name == "synthetic"), folder / f"{name}-energy.png")
    if deep and images:
        best = max(deep, key=lambda row: (row["layers"], row["n"], row["activation"] == "relu"))
        _save(_after_each_layer(best), folder / f"{name}-layers.png")


def _against_n(rows, measures, *, log):
    activations = list(dict.fromkeys(row["activation"] for row in rows))
    figure = Figure((3.3 * len(activations) + 1, 2.2 * len(measures)), layout="constrained")
    panels = figure.subplots(len(measures), len(activations), sharex=True, squeeze=False)
    depths = sorted({row["layers"] for row in rows})
    for axes, (label, measure) in zip(panels, measures.items(), strict=True):
        for ax, activation in zip(axes, activations, strict=True):
            for layers in depths:
                runs = [r for r in rows if (r["activation"], r["layers"]) == (activation, layers)]
                colour = f"C{[d for d in depths if d].index(layers)}" if layers else "0.3"
                ax.plot(
                    [run["n"] for run in runs],
                    [measure(run) for run in runs],
                    ".-" if layers else ".--",
                    color=colour,
                    label=f"L = {layers}" if layers else "ridge",
                )
            ax.set(xscale="log" if log else "linear", yscale="log" if log else "linear")
            ax.grid(alpha=0.25)
        axes[0].set_ylabel(label)
    for top, bottom, activation in zip(panels[0], panels[-1], activations, strict=True):
        top.set_title(activation)
        bottom.set_xlabel("N")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right", frameon=False)
    return figure


def _after_each_layer(row):
    frames = np.array(row["images"])
    side = round(frames.shape[2] ** 0.5)
    figure = Figure((1.3 * len(frames), 1.3 * frames.shape[1] + 0.5), layout="constrained")
    panels = figure.subplots(frames.shape[1], len(frames), squeeze=False)
    for (image, layer), ax in np.ndenumerate(panels):
        ax.imshow(frames[layer, image].reshape(side, side), cmap="gray")
        ax.set(xticks=[], yticks=[], title="" if image else f"layer {layer}" if layer else "input")
    figure.suptitle(f"{row['activation']}, N = {row['n']}")
    return figure


def _save(figure, file):
    with replacing(file) as scratch:
        figure.savefig(scratch, dpi=80)
    print(f"wrote {file}")
