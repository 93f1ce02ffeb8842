#!/usr/bin/env bash
# AN4 as Kaldi prepared it: CE, then MMI, boosted MMI and sMBR on Kaldi's lattices; flat-start LF-MMI; CTC.
#
# usage: run.sh [--stage N] CORPUS_DIR WORK_DIR
#   Each system's hypotheses go to WORK_DIR/SYSTEM/decode_test/text, and the table to WORK_DIR/RESULTS.md.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
steps=$here/../../recipes
# shellcheck source=recipes/options.sh
source "$steps/options.sh"
[ ${#arguments[@]} = 2 ] || usage
corpus=${arguments[0]} work=${arguments[1]}
data=$work/data chain=$corpus/exp/chain_biphone
[ -f "$corpus/exp/dnn_denlats/lat.1.gz" ] || fail "$corpus has no exp/dnn_denlats/lat.1.gz; see $here/README.md"

aligned=(--alignments "ark:$corpus/exp/dnn_ali/ali.1.gz" --transition-model "$corpus/exp/dnn/final.mdl")
on_lattices=("${aligned[@]}" --lattices "ark:$corpus/exp/dnn_denlats/lat.1.gz" --silence-phones 1)

train() { "$steps/train.sh" "$data/train" "$work/$1" --valid "$data/dev" --config "$here/conf/$2.toml" "${@:3}"; }
decode() {
  "$steps/tune_and_decode.sh" "$work/$1" "$data/dev" "$data/test" "$3" 0 \
    --graph "$2/graph/HCLG.fst" --words "$corpus/lang/words.txt" --beam 30
}
hybrid() {
  train "$@"
  decode "$1" "$corpus/exp/tri1" "0.1 0.125 0.15 0.08 0.2"
}

if [ "$stage" -le 0 ]; then
  # The seven speakers that Kaldi's own network held out.
  "$steps/copy_data.sh" "$corpus/data/train" "$corpus" "$data/train" except "$corpus/exp/dnn/cv_utts.txt"
  "$steps/copy_data.sh" "$corpus/data/train" "$corpus" "$data/dev" only "$corpus/exp/dnn/cv_utts.txt"
  "$steps/copy_data.sh" "$corpus/data/test" "$corpus" "$data/test"
fi
if [ "$stage" -le 1 ]; then
  hybrid ce from_scratch --criterion ce "${aligned[@]}"
fi
if [ "$stage" -le 2 ]; then
  hybrid mmi lattices --init "$work/ce" --criterion mmi "${on_lattices[@]}"
fi
if [ "$stage" -le 3 ]; then
  hybrid bmmi lattices --init "$work/ce" --criterion mmi --boost 0.1 "${on_lattices[@]}"
fi
if [ "$stage" -le 4 ]; then
  hybrid smbr lattices --init "$work/ce" --criterion smbr "${on_lattices[@]}"
fi
if [ "$stage" -le 5 ]; then
  train lfmmi from_scratch --epochs 25 --criterion lfmmi --transition-model "$chain/0.trans_mdl" \
    --den-graph "$chain/den.fst" --num-graphs "ark:$chain/fsts.1.gz" --normalization-graph "$chain/normalization.fst"
  decode lfmmi "$chain" "1 1.25 1.5 0.8"
fi
if [ "$stage" -le 6 ]; then
  train ctc from_scratch --epochs 35 --criterion ctc --units word
  for part in dev test; do
    seqtrain decode "$work/ctc" "$data/$part" "$work/ctc/decode_$part"
  done
fi

{
  cat "$here/results_header.md"
  "$steps/results.sh" "$work" "$data/dev" "$data/test" "Kaldi's best" ce=92 mmi=86 bmmi=84 smbr=72 lfmmi=95 ctc=
  printf '\nThe loss per frame on the held-out speakers, before and after training on lattices:\n\n'
  "$steps/objectives.sh" "$work" mmi bmmi smbr
} > "$work/RESULTS.md.part"
mv "$work/RESULTS.md.part" "$work/RESULTS.md"
cat "$work/RESULTS.md"
