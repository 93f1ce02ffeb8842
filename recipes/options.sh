# shellcheck shell=bash disable=SC2034
# Sourced by a run.sh: sets $stage and $seed from --stage N and --seed N, and leaves the rest in ${arguments[@]}.

fail() { echo "error: $*" >&2; exit 1; }
usage() { sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2; exit 2; }

stage=0 seed=0 redo="" arguments=()
while [ $# -gt 0 ]; do
  case $1 in
    --stage) [ $# -gt 1 ] || usage; stage=$2 redo=yes; shift ;;
    --stage=*) stage=${1#*=} redo=yes ;;
    --seed) [ $# -gt 1 ] || usage; seed=$2; shift ;;
    -*) usage ;;
    *) arguments+=("$1") ;;
  esac
  shift
done
[[ $stage$seed =~ ^[0-9]+$ ]] || usage
command -v seqtrain > /dev/null || fail "seqtrain is not on the PATH"
