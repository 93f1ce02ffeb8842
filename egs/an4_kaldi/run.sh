#!/usr/bin/env bash
# AN4 as Kaldi prepared it: CE, then MMI, boosted MMI and sMBR on Kaldi's lattices; flat-start LF-MMI; CTC.
#
# usage: run.sh [--stage N] [--seed N] CORPUS_DIR WORK_DIR
#   Each system's hypotheses go to WORK_DIR/SYSTEM/decode_test/text, and the table to WORK_DIR/RESULTS.md.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
steps=$here/../../recipes
# shellcheck source=recipes/options.sh
source "$steps/options.sh"
[ ${#arguments[@]} = 2 ] || usage
corpus=${arguments[0]} work=${arguments[1]}
# shellcheck source=recipes/stages.sh
source "$steps/stages.sh"
data=$work/data chain=$corpus/exp/chain_biphone
[ -f "$corpus/exp/dnn_denlats/lat.1.gz" ] || fail "$corpus has no exp/dnn_denlats/lat.1.gz; see $here/README.md"

aligned=(--alignments "ark:$corpus/exp/dnn_ali/ali.1.gz" --transition-model "$corpus/exp/dnn/final.mdl")
on_lattices=("${aligned[@]}" --lattices "ark:$corpus/exp/dnn_denlats/lat.1.gz" --silence-phones 1)

train() {
  "$steps/train.sh" "$data/train" "$work/$1" --valid "$data/dev" --config "$here/conf/$2.toml" \
    --precision float32 --seed "$seed" --threads 1 "${@:3}"
}
decode() {
  "$steps/tune_and_decode.sh" "$work/$1" "$data/dev" "$data/test" "$3" "$4" \
    --graph "$2/graph/HCLG.fst" --words "$corpus/lang/words.txt" --beam 30 --threads 1
}
hybrid() {
  train "$@"
  decode "$1" "$corpus/exp/tri1" "0.1 0.125 0.15 0.08 0.2" 0
}

prepare() {
  # The seven speakers that Kaldi's own network held out.
  seqtrain data subset "$corpus/data/train" "$data/train" --root "$corpus" --drop "$corpus/exp/dnn/cv_utts.txt"
  seqtrain data subset "$corpus/data/train" "$data/dev" --root "$corpus" --keep "$corpus/exp/dnn/cv_utts.txt"
  seqtrain data subset "$corpus/data/test" "$data/test" --root "$corpus"
}
ce() { hybrid ce ce --criterion ce "${aligned[@]}"; }
lfmmi() {
  train lfmmi lfmmi --criterion lfmmi --transition-model "$chain/0.trans_mdl" \
    --den-graph "$chain/den.fst" --num-graphs "ark:$chain/fsts.1.gz" --normalization-graph "$chain/normalization.fst"
  decode lfmmi "$chain" "1 1.25 1.5 0.8" 0
}
lattice_criteria() {
  hybrid mmi lattices --init "$work/ce" --criterion mmi "${on_lattices[@]}"
  hybrid bmmi lattices --init "$work/ce" --criterion mmi --boost 0.1 "${on_lattices[@]}"
  hybrid smbr lattices --init "$work/ce" --criterion smbr "${on_lattices[@]}"
}
ctc() {
  train ctc ctc --criterion ctc --units word
  for part in dev test; do seqtrain decode "$work/ctc" "$data/$part" "$work/ctc/decode_$part"; done
}
ce_and_lfmmi() { side_by_side ce lfmmi; }
lattice_criteria_and_ctc() { side_by_side lattice_criteria ctc; }

stage 0 prepare
stage 1 ce_and_lfmmi
stage 2 lattice_criteria_and_ctc

{
  cat "$here/results_header.md"
  "$steps/results.sh" "$work" "$data/dev" "$data/test" ce mmi bmmi smbr lfmmi ctc |
    paste -d ' ' - <(printf '%s |\n' "Kaldi's test errors" --- 92 86 84 72 95 '')
  printf '\nPaired tests on the test set:\n\n'
  "$steps/comparisons.sh" "$work" "$data/test" ce mmi bmmi smbr
  printf '\nThe loss per frame on the held-out speakers, before and after training on lattices:\n\n'
  "$steps/objectives.sh" "$work" mmi bmmi smbr
} > "$work/RESULTS.md.part"
mv "$work/RESULTS.md.part" "$work/RESULTS.md"
cat "$work/RESULTS.md"
