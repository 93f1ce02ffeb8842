#!/usr/bin/env bash
# Align data and decode it into lattices, for MMI or sMBR.
#
# usage: make_lattices.sh EXP_DIR DATA_DIR GRAPH_DIR OUT_DIR [options of seqtrain decode]
#   Leaves OUT_DIR/{ali.gz,lat.gz,ctm,text}, and prints the lattices' oracle error.
set -euo pipefail
exp=$1 data=$2 graph=$3 out=$4
shift 4

seqtrain align "$exp" "$data" "$graph" "$out"
seqtrain decode "$exp" "$data" "$out" --graph "$graph" --lattices "$@"
seqtrain rescore "ark:$out/lat.gz" "$out/oracle" --words "$graph/words.txt" --acoustic-scale 1 --oracle "$data"
