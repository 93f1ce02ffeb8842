"""The table's ratios as bars, each with its quartiles and its target."""

from benchmarks.harness import library


def draw(rows, path):
    library("matplotlib").rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = library("matplotlib.figure").Figure((9, 1 + 0.24 * len(rows)), layout="constrained")
    axes, places = figure.add_subplot(xscale="log", xlabel="times as fast as the peer"), range(len(rows))
    colours = ["#3b7ea1" if row.ratio >= row.target else "#d9822b" for row in rows]
    axes.barh(places, [row.ratio - 1 for row in rows], left=1, color=colours)
    axes.hlines(places, *zip(*(row.quartiles for row in rows), strict=True), color="#555", label="quartiles")
    axes.scatter([row.target for row in rows], places, marker="|", s=130, color="black", label="target")
    axes.set_yticks(places, [f"{row.work} / {row.peer.split(', ')[-1]}" for row in rows])
    axes.set_xticks(ticks := [1, 2, 5, 10, 20, 50], map(str, ticks))
    axes.set(xlim=(0.9, None), ylim=(len(rows), -1))
    axes.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})
