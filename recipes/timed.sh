#!/usr/bin/env bash
# Run a command, and write its CPU seconds to a file.
#
# usage: timed.sh FILE COMMAND ...
set -euo pipefail
file=$1

"${@:2}"
times > "$file.part"
tr ms '  ' < "$file.part" | tr , . | awk 'NR == 2 { printf "%.0f\n", 60 * ($1 + $3) + $2 + $4 }' > "$file"
rm "$file.part"
