#!/usr/bin/env bash
# Choose the acoustic scale and the insertion penalty on development data, then decode the test data once with them.
#
# usage: tune_and_decode.sh EXP_DIR DEV_DIR TEST_DIR "SCALE ..." "PENALTY ..." [options of seqtrain decode]
#   Of choices with equally few errors the first wins, so list the usual values first.
#   For a CTC model, BLANK_PENALTIES="0 1 ..." tries those too. One that is not 0 is the choice's third figure.
#   Leaves EXP_DIR/decode_{dev,test}/text, and the choice in EXP_DIR/weights. The model does not change.
set -euo pipefail
exp=$1 dev=$2 test=$3 scales=$4 penalties=$5
shift 5

listed() { echo "$1" | xargs | tr ' ' ,; }
search=()
for option in "$@"; do [ "$option" = --lattices ] || search+=("$option"); done
best=$(seqtrain tune "$exp" "$dev" --no-store --scales="$(listed "$scales")" --penalties="$(listed "$penalties")" \
  --blank-penalties="$(listed "${BLANK_PENALTIES:-0}")" "${search[@]}")
read -ra weights <<< "$best"

seqtrain decode "$exp" "$dev" "$exp/decode_dev" "${weights[@]}" "$@"
awk '{ print $2 ", " $4 ($6 ? ", " $6 : "") }' <<< "$best" > "$exp/weights"
seqtrain decode "$exp" "$test" "$exp/decode_test" "${weights[@]}" "$@"
