#!/usr/bin/env bash
# Train a system afresh, and keep its log and its time.
#
# usage: train.sh DATA_DIR EXP_DIR [options of seqtrain train]
#   Leaves EXP_DIR/{final.model,train.log,seconds}.
set -euo pipefail
exp=$2

mkdir -p "$exp"
rm -f "$exp/final.model"
seqtrain train "$@" 2>&1 | tee "$exp/train.log" >&2
echo "$SECONDS" > "$exp/seconds"
