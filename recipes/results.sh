#!/usr/bin/env bash
# Print a Markdown table of the systems' errors and training times.
#
# usage: results.sh WORK_DIR DEV_DIR TEST_DIR SYSTEM ...
#   SCORE_OPTIONS may hold flags for `seqtrain score`.
set -euo pipefail
read -ra score_options <<< "${SCORE_OPTIONS:-}"
work=$1 dev=$2 test=$3
shift 3

echo "| System | Scale, penalty | Dev errors | Test errors | Test WER % | 95% interval | Training, CPU s |"
echo "| --- | --- | --- | --- | --- | --- | --- |"
for system in "$@"; do
  exp=$work/$system weights=
  if [ -f "$exp/weights" ]; then weights=$(cat "$exp/weights"); fi
  on_dev=$(seqtrain score "${score_options[@]}" "$dev" "$exp/decode_dev" | awk '{ print $4, "/", $6 + 0 }')
  on_test=$(seqtrain score "${score_options[@]}" "$test" "$exp/decode_test" --details |
    awk 'NR == 1 { printf "%s / %d | %s | ", $4, $6, $2 } NR == 2 { print $3, "to", $5 }')
  echo "| $system | $weights | $on_dev | $on_test | $(cat "$exp/seconds") |"
done
