#!/usr/bin/env bash
# Choose the acoustic scale and the insertion penalty on development data, then decode the test data once with them.
#
# usage: tune_and_decode.sh EXP_DIR DEV_DIR TEST_DIR "SCALE ..." "PENALTY ..." [options of seqtrain decode]
#   Of choices with equally few errors the first wins, so list the usual values first.
#   Leaves EXP_DIR/decode_{dev,test}/text, and the choice in EXP_DIR/weights.
set -euo pipefail
exp=$1 dev=$2 test=$3 scales=$4 penalties=$5
shift 5

fewest=
for scale in $scales; do
  for penalty in $penalties; do
    trial=$exp/tuning/${scale}_$penalty
    seqtrain decode "$exp" "$dev" "$trial" --acoustic-scale "$scale" --insertion-penalty "$penalty" "$@"
    errors=$(seqtrain score "$dev" "$trial" | tee "$trial/wer" | awk '{ print $4 }')
    if [ -z "$fewest" ] || [ "$errors" -lt "$fewest" ]; then fewest=$errors best=("$scale" "$penalty" "$trial"); fi
  done
done
mkdir -p "$exp/decode_dev"
cp "${best[2]}"/{text,data_dir} "$exp/decode_dev"
echo "${best[0]}, ${best[1]}" > "$exp/weights"
seqtrain decode "$exp" "$test" "$exp/decode_test" --acoustic-scale "${best[0]}" --insertion-penalty "${best[1]}" "$@"
