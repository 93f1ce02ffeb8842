#!/usr/bin/env bash
# CTC with the PyTorch model of attention.py, on the features and graphs of run.sh's stages 0 and 1.
#
# usage: attention.sh WORK_DIR [options of seqtrain train]
#   Needs seqtrain with the extra `torch`. The hypotheses go to WORK_DIR/attention/decode_test/text.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
steps=$here/../../recipes
work=${1:?usage: attention.sh WORK_DIR [options of seqtrain train]}
export PYTHONPATH=$here${PYTHONPATH:+:$PYTHONPATH}

"$steps/train.sh" "$work/data/train_sp" "$work/attention" --valid "$work/data/dev" --config "$here/conf/attention.toml" \
  --scorer attention:build --criterion ctc --lexicon "$work/lexicon.txt" "${@:2}"
"$steps/tune_and_decode.sh" "$work/attention" "$work/data/dev" "$work/data/test" 1 "-4 -3 -2" \
  --graph "$work/graph_ctc" --beam 30 --scorer attention:build
"$steps/results.sh" "$work" "$work/data/dev" "$work/data/test" attention
