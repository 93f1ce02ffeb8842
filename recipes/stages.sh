# shellcheck shell=bash disable=SC2154
# Sourced by a run.sh after options.sh, once $work is set.

# stage N FUNCTION: run it unless it has finished before. --stage N skips the stages before N, and redoes the rest.
stage() {
  local mark=$work/.finished_$2
  if [ "$1" -lt "$stage" ] || { [ -f "$mark" ] && [ -z "$redo" ]; }; then return; fi
  echo "Stage $1: $2" >&2
  redo=yes # what follows was built on the old result
  mkdir -p "$work"
  rm -f "$mark"
  "$2"
  touch "$mark"
}

# side_by_side FUNCTION FUNCTION: two jobs of one thread do more on two cores than one job of two threads.
side_by_side() {
  local first second status=0
  "$1" & first=$!
  "$2" & second=$!
  wait "$first" || status=$?
  wait "$second" || status=$?
  return "$status"
}
