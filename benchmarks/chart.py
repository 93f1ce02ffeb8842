"""python -m benchmarks.chart PAGE.md CHART.svg: the ratios in a page's tables, with their quartiles."""

import re
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

ROW = r"^\| ([^|]+) \| ([^|]+) \|.* \*\*([0-9.]+)\*\* \(([0-9.]+)-([0-9.]+)\)"
TICKS = 0.5, 1, 2, 5, 10, 20, 50

rows = re.findall(ROW, Path(sys.argv[1]).read_text(), re.MULTILINE)
names = [f"{work} / {peer.split(', ')[-1]}".replace("`", "") for work, peer, *_ in rows]
ratios, lows, highs = ([float(row[column]) for row in rows] for column in (2, 3, 4))
places = range(len(rows))

matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
figure = Figure((9, 1 + 0.22 * len(rows)), layout="constrained")
axes = figure.add_subplot(xscale="log", xlabel="times as fast as the peer")
axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color="#3b7ea1")
axes.hlines(places, lows, highs, color="#222", label="quartiles")
axes.set_yticks(places, names)
axes.set_xticks(TICKS, map(str, TICKS))
axes.set(xlim=(0.9 * min(1, *lows), None), ylim=(len(rows), -1))
axes.legend(loc="lower right")
figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})
