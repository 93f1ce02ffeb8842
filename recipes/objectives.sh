#!/usr/bin/env bash
# Print a Markdown table of the validation loss before and after training, for systems that had --init.
#
# usage: objectives.sh WORK_DIR SYSTEM ...
set -euo pipefail
work=$1
shift

echo "| System | Before | After |"
echo "| --- | --- | --- |"
for system in "$@"; do
  sed -n 's/.*valid loss \([^,;]*\).*/\1/p' "$work/$system/train.log" |
    awk -v name="$system" 'NR == 1 { first = $1 } { last = $1 } END { print "|", name, "|", first, "|", last, "|" }'
done
