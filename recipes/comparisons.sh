#!/usr/bin/env bash
# Print a Markdown table of paired tests on the test set.
#
# usage: comparisons.sh WORK_DIR TEST_DIR BASELINE SYSTEM ...
#   SCORE_OPTIONS may hold flags for `seqtrain score`.
set -euo pipefail
read -ra score_options <<< "${SCORE_OPTIONS:-}"
work=$1 test=$2 baseline=$3
shift 3

echo "| System | WER % minus that of $baseline | 95% interval | p | Verdict |"
echo "| --- | --- | --- | --- | --- |"
for system in "$@"; do
  seqtrain score "${score_options[@]}" "$test" "$work/$system/decode_test" --against "$work/$baseline/decode_test" | tr -d , |
    awk -v name="$system" '/^against/ {
      verdict = $6 * $8 <= 0 || $11 >= 0.05 ? "no difference shown" : $3 < 0 ? "better" : "worse"
      print "|", name, "|", $3, "|", $6, "to", $8, "|", $11, "|", verdict, "|"
    }'
done
