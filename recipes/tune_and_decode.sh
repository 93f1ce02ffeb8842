#!/usr/bin/env bash
# Choose the acoustic scale on development data, then decode the test data once with it.
#
# usage: tune_and_decode.sh EXP_DIR DEV_DIR TEST_DIR "SCALE ..." [options of seqtrain decode]
#   Of scales with equally few errors the first wins, so list the usual one first.
#   Leaves EXP_DIR/decode_{dev,test}/{text,wer} and EXP_DIR/acoustic_scale.
set -euo pipefail
exp=$1 dev=$2 test=$3 scales=$4
shift 4

fewest=
for scale in $scales; do
  seqtrain decode "$exp" "$dev" "$exp/tuning/$scale" --acoustic-scale "$scale" "$@"
  seqtrain score "$dev" "$exp/tuning/$scale" > "$exp/tuning/$scale/wer"
  errors=$(awk '{ print $4 }' "$exp/tuning/$scale/wer")
  if [ -z "$fewest" ] || [ "$errors" -lt "$fewest" ]; then fewest=$errors best=$scale; fi
done
mkdir -p "$exp/decode_dev"
cp "$exp/tuning/$best"/{text,wer} "$exp/decode_dev"
echo "$best" > "$exp/acoustic_scale"

seqtrain decode "$exp" "$test" "$exp/decode_test" --acoustic-scale "$best" "$@"
seqtrain score "$test" "$exp/decode_test" | tee "$exp/decode_test/wer"
