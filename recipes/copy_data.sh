#!/usr/bin/env bash
# Copy a data directory's lists, so that it works from any folder. The features stay where they are.
#
# usage: copy_data.sh SOURCE_DIR ROOT TARGET_DIR [only|except KEYS_FILE]
#   ROOT is the folder that the scp files' relative paths start from.
set -euo pipefail
source=$1 root=$(cd "$2" && pwd) target=$3 rule=${4:-except} keys=${5:-/dev/null}

absolute() {
  ROOT=$root awk '{ key = $1; sub(/^[^ \t]+[ \t]+/, ""); print key, (/^\/|\|[ \t\r]*$/ ? "" : ENVIRON["ROOT"] "/") $0 }'
}
chosen() {
  KEYS=$keys awk -v rule="$rule" '
    BEGIN { while ((getline < ENVIRON["KEYS"]) > 0) { sub(/\r$/, ""); listed[$1] } }
    NF && ($1 in listed) == (rule == "only")' "$1"
}

mkdir -p "$target"
for name in text utt2spk; do
  if [ -f "$source/$name" ]; then chosen "$source/$name" > "$target/$name"; fi
done
if [ -f "$source/cmvn.scp" ]; then absolute < "$source/cmvn.scp" > "$target/cmvn.scp"; fi
chosen "$source/feats.scp" | absolute > "$target/feats.scp"
