"""python -m benchmarks.chart PAGE.md CHART.svg: the ratios in a page's tables, with their quartiles and targets."""

import re
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

ROW = r"^\| ([^|]+) \| ([^|]+) \|.* \*\*([0-9.]+)\*\* \(([0-9.]+)-([0-9.]+)\) \| ([0-9.]+)(, missed)?"

rows = re.findall(ROW, Path(sys.argv[1]).read_text(), re.MULTILINE)
names = [f"{work} / {peer.split(', ')[-1]}".replace("`", "") for work, peer, *_ in rows]
ratios, lows, highs, targets = ([float(row[i]) for row in rows] for i in range(2, 6))

matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
figure = Figure((9, 1 + 0.22 * len(rows)), layout="constrained")
axes = figure.add_subplot(xscale="log", xlabel="times as fast as the peer; orange falls short")
places = range(len(rows))
colours = ["#d9822b" if missed else "#3b7ea1" for *_, missed in rows]
axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colours)
axes.hlines(places, lows, highs, color="#555", label="quartiles")
axes.scatter(targets, places, marker="|", s=130, color="black", label="target")
axes.set_yticks(places, names)
axes.set_xticks(ticks := [1, 2, 5, 10, 20, 50], map(str, ticks))
axes.set(xlim=(0.9, None), ylim=(len(rows), -1))
axes.legend(loc="lower right")
figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})
