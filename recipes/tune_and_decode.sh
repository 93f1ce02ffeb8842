#!/usr/bin/env bash
# Choose the acoustic scale and the insertion penalty on development data, then decode the test data once with them.
#
# usage: tune_and_decode.sh EXP_DIR DEV_DIR TEST_DIR "SCALE ..." "PENALTY ..." [options of seqtrain decode]
#   Of choices with equally few errors the first wins, so list the usual values first.
#   For a CTC model, BLANK_PENALTIES="0 1 ..." tries those too. One that is not 0 is the choice's third figure.
#   Leaves EXP_DIR/decode_{dev,test}/text, and the choice in EXP_DIR/weights.
set -euo pipefail
exp=$1 dev=$2 test=$3 scales=$4 penalties=$5
shift 5

fewest=
for blank in ${BLANK_PENALTIES:-0}; do
  for scale in $scales; do
    for penalty in $penalties; do
      weights=(--acoustic-scale "$scale" --insertion-penalty "$penalty" --blank-penalty "$blank")
      choice="$scale, $penalty"
      [ "$blank" = 0 ] || choice+=", $blank"
      trial=$exp/tuning/${choice//, /_}
      seqtrain decode "$exp" "$dev" "$trial" "${weights[@]}" "$@"
      errors=$(seqtrain score "$dev" "$trial" | tee "$trial/wer" | awk '{ print $4 }')
      if [ -z "$fewest" ] || [ "$errors" -lt "$fewest" ]; then
        fewest=$errors best_choice=$choice best_trial=$trial best_weights=("${weights[@]}")
      fi
    done
  done
done
mkdir -p "$exp/decode_dev"
cp "$best_trial"/{text,data_dir} "$exp/decode_dev"
echo "$best_choice" > "$exp/weights"
seqtrain decode "$exp" "$test" "$exp/decode_test" "${best_weights[@]}" "$@"
