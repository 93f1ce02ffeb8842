#!/usr/bin/env bash
# Copy a data directory's lists, so that it works from any folder. It is `seqtrain data subset`, without wav.scp.
#
# usage: copy_data.sh SOURCE_DIR ROOT TARGET_DIR [only|except KEYS_FILE]
#   ROOT is the folder that the scp files' relative paths start from.
set -euo pipefail
fail() { echo "error: $*" >&2; exit 1; }

[ $# = 3 ] || [ $# = 5 ] || fail "usage: copy_data.sh SOURCE_DIR ROOT TARGET_DIR [only|except KEYS_FILE]"
source=$1 root=$(cd -- "$2" && pwd) target=$3
case ${4:-all} in
  only) choice=(--keep "$5") ;;
  except) choice=(--drop "$5") ;;
  *) [ $# = 3 ] || fail "expected only or except, found $4"; choice=() ;;
esac
[ -f "$source/feats.scp" ] || fail "$source has no feats.scp"
[ ! -e "$target/wav.scp" ] || fail "$target has recordings of its own, whose lists would be overwritten"

seqtrain data subset --root "$root" "${choice[@]}" -- "$source" "$target"
rm -f -- "$target/wav.scp"
