#!/usr/bin/env bash
# Train a system afresh, or resume it if it was stopped, and keep its log and its time.
#
# usage: train.sh DATA_DIR EXP_DIR [options of seqtrain train]
#   Leaves EXP_DIR/{final.model,train.log,seconds}.
set -euo pipefail
exp=$2

mkdir -p "$exp"
[ -d "$exp/checkpoints" ] || rm -f "$exp/final.model" "$exp/train.log"
seqtrain train "$@" 2>&1 | tee -a "$exp/train.log" >&2
echo "$SECONDS" > "$exp/seconds"
