#!/usr/bin/env bash
# AN4 from the audio, with no Kaldi: CTC and flat-start LF-MMI, then MMI and sMBR on the CTC model's own lattices.
#
# usage: run.sh [--stage N] [--seed N] [CORPUS_DIR] WORK_DIR
#   With no CORPUS_DIR, the corpus is cloned into WORK_DIR. Needs seqtrain with the extra `prep`.
#   Each system's hypotheses go to WORK_DIR/SYSTEM/decode_test/text, and the table to WORK_DIR/RESULTS.md.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
steps=$here/../../recipes
# shellcheck source=recipes/options.sh
source "$steps/options.sh"
case ${#arguments[@]} in
  1) work=${arguments[0]} corpus=${arguments[0]}/corpus
     [ -d "$corpus" ] || git clone --depth 1 https://github.com/cmusphinx/an4 "$corpus" ;;
  2) corpus=${arguments[0]} work=${arguments[1]} ;;
  *) usage ;;
esac
# shellcheck source=recipes/stages.sh
source "$steps/stages.sh"
data=$work/data
[ -f "$corpus/etc/an4.dic" ] || fail "$corpus has no etc/an4.dic, so it is not AN4"

train() {
  "$steps/train.sh" "$data/train_sp" "$work/$1" --valid "$data/dev" --config "$here/conf/$2.toml" \
    --precision float32 --seed "$seed" --threads 1 "${@:3}"
}
decode() { "$steps/tune_and_decode.sh" "$work/$1" "$data/dev" "$data/test" 1 "$3" --graph "$work/$2" --beam 30 --threads 1; }

features() {
  "$here/prepare_data.sh" "$corpus" "$data"
  seqtrain features "$data/train" --speeds 0.9,1,1.1 --out "$data/train_sp"
  seqtrain features "$data/dev"
  seqtrain features "$data/test"
}
graphs() {
  # O and OH sound the same and the LM is flat. With a phone of its own, the network can tell OH by its neighbours.
  awk '$1 == "OH" { $2 = "OW_DIGIT" } 1' "$corpus/etc/an4.dic" > "$work/lexicon.txt"
  rm -rf "$work"/graph_{ctc,chain}
  seqtrain lang "$work/lexicon.txt" "$work/graph_ctc" --topology ctc
  seqtrain graph "$work/graph_ctc" "$work/graph_ctc" --lm "$corpus/etc/an4.lm"
  seqtrain lang "$work/lexicon.txt" "$work/graph_chain" --topology chain
  seqtrain graph "$work/graph_chain" "$work/graph_chain" --lm "$corpus/etc/an4.lm" --data "$data/train_sp" --data "$data/dev"
}
ctc() {
  train ctc ctc --criterion ctc --lexicon "$work/lexicon.txt"
  decode ctc graph_ctc "-4 -3 -4.5 -2 -5"
}
lfmmi() {
  train lfmmi lfmmi --criterion lfmmi --transition-model "$work/graph_chain/trans.mdl" \
    --den-graph "$work/graph_chain/den.fst" --num-graphs "ark:$work/graph_chain/num.fsts"
  decode lfmmi graph_chain "0 -1 -2 1 -3"
}
flat_starts() { side_by_side ctc lfmmi; }
lattices() {
  for part in train_sp dev; do
    "$steps/make_lattices.sh" "$work/ctc" "$data/$part" "$work/graph_ctc" "$work/lattices/$part" \
      --insertion-penalty -2 --blank-penalty 0 --beam 20 --lattice-beam 14
  done
}
on_lattices() {
  train "$1" lattices --init "$work/ctc" --criterion "$1" --transition-model "$work/graph_ctc/trans.mdl" \
    --alignments "ark:$work/lattices/*/ali.gz" --lattices "ark:$work/lattices/*/lat.gz"
  decode "$1" graph_ctc "-1 0 -2 1 -3"
}
mmi() { on_lattices mmi; }
smbr() { on_lattices smbr; }
sequence_training() { side_by_side mmi smbr; }

stage 0 features
stage 1 graphs
stage 2 flat_starts
stage 3 lattices
stage 4 sequence_training

{
  cat "$here/results_header.md"
  "$steps/results.sh" "$work" "$data/dev" "$data/test" ctc lfmmi mmi smbr
  printf '\nPaired tests on the test set:\n\n'
  "$steps/comparisons.sh" "$work" "$data/test" ctc lfmmi mmi smbr
} > "$work/RESULTS.md.part"
mv "$work/RESULTS.md.part" "$work/RESULTS.md"
cat "$work/RESULTS.md"
