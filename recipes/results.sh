#!/usr/bin/env bash
# Print a Markdown table of the systems' errors and training times.
#
# usage: results.sh WORK_DIR DEV_DIR TEST_DIR PEER_TITLE SYSTEM=PEER_ERRORS ...
set -euo pipefail
work=$1 dev=$2 test=$3 peer=$4
shift 4

echo "| System | Scale, penalty | Dev errors | Test errors | Test WER % | $peer | Training, s |"
echo "| --- | --- | --- | --- | --- | --- | --- |"
for system in "$@"; do
  exp=$work/${system%%=*} weights=
  if [ -f "$exp/weights" ]; then weights=$(cat "$exp/weights"); fi
  on_dev=$(seqtrain score "$dev" "$exp/decode_dev" | awk '{ print $4, "/", $6 + 0 }')
  on_test=$(seqtrain score "$test" "$exp/decode_test" | awk '{ print $4, "/", $6 + 0, "|", $2 }')
  echo "| ${system%%=*} | $weights | $on_dev | $on_test | ${system#*=} | $(cat "$exp/seconds") |"
done
