#!/usr/bin/env bash
# Copy a data directory's lists, so that it works from any folder. The features stay where they are.
#
# usage: copy_data.sh SOURCE_DIR ROOT TARGET_DIR [only|except KEYS_FILE]
#   ROOT is the folder that the scp files' relative paths start from.
set -euo pipefail
fail() { echo "error: $*" >&2; exit 1; }

[ $# = 3 ] || [ $# = 5 ] || fail "usage: copy_data.sh SOURCE_DIR ROOT TARGET_DIR [only|except KEYS_FILE]"
source=$1 root=$(cd -- "$2" && pwd) target=$3 rule=${4:-except}
[ "$rule" = only ] || [ "$rule" = except ] || fail "expected only or except, found $rule"
[ -f "$source/feats.scp" ] || fail "$source has no feats.scp"
[ ! "$source" -ef "$target" ] || fail "$source and $target are the same folder"
[ ! -e "$target/wav.scp" ] || fail "$target has recordings of its own, whose lists would be overwritten"

draft=$(mktemp -d)
trap 'rm -rf "$draft"' EXIT
# A file is always given to awk on stdin, since it would take a name such as snr=10 for an assignment.
clean() { LC_ALL=C awk '{ sub(/^\357\273\277/, ""); sub(/\r$/, "") } NF'; }
absolute() {
  ROOT=$root awk '{ key = $1; sub(/^[ \t]*[^ \t]+[ \t]+/, ""); print key, (/^\/|\|[ \t]*$/ ? "" : ENVIRON["ROOT"] "/") $0 }'
}
chosen() {
  clean | KEYS=$draft/.keys awk -v rule="$1" '
    BEGIN { while ((getline < ENVIRON["KEYS"]) > 0) listed[$1] }
    ($1 in listed) == (rule == "only")'
}

clean < "${5:-/dev/null}" > "$draft/.keys"
if [ -s "$draft/.keys" ] && [ -z "$(chosen only < "$source/feats.scp")" ]; then
  fail "no key of $5 is in $source/feats.scp"
fi
chosen "$rule" < "$source/feats.scp" | absolute > "$draft/feats.scp"
[ -s "$draft/feats.scp" ] || fail "no utterance of $source is left"
for name in text utt2spk utt2dur utt2num_frames segments; do
  if [ -f "$source/$name" ]; then chosen "$rule" < "$source/$name" > "$draft/$name"; fi
done
if [ -f "$source/cmvn.scp" ]; then clean < "$source/cmvn.scp" | absolute > "$draft/cmvn.scp"; fi
for name in features.json frame_shift; do
  if [ -f "$source/$name" ]; then cat < "$source/$name" > "$draft/$name"; fi
done

mkdir -p -- "$target"
for name in feats.scp text utt2spk spk2utt utt2dur utt2num_frames segments cmvn.scp features.json frame_shift; do
  rm -f -- "$target/$name"
done
mv -- "$draft"/* "$target"
