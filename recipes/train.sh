#!/usr/bin/env bash
# Train a system afresh, or resume it if it was stopped, and keep its CPU time.
#
# usage: train.sh DATA_DIR EXP_DIR [options of seqtrain train]
#   Leaves EXP_DIR/{final.model,train.log,seconds}. A finished run in EXP_DIR is set aside once the new one can start.
set -euo pipefail
exp=$2

if [ -f "$exp/final.model" ]; then set -- "$@" --restart; fi
"$(dirname "$0")/timed.sh" "$exp/seconds" seqtrain train "$@"
