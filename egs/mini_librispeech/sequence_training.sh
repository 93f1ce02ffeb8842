#!/usr/bin/env bash
# What sequence training gains on Mini LibriSpeech, after LF-MMI, word-piece CTC and CE on plain TDNNs.
#
# usage: sequence_training.sh [--stage N] [--seed N] CORPUS_DIR WORK_DIR
#   README.md says what CORPUS_DIR must hold. Needs seqtrain with the extra `prep`.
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
data=$work/data

# shellcheck source=egs/mini_librispeech/corpus.sh
source "$here/corpus.sh"

train() {
  "$steps/train.sh" "$data/train_sp" "$work/$1" --valid "$data/dev" --precision int16 \
    --seed "$seed" --threads 1 "${@:2}"
}
# train_on SYSTEM FROM PART EPOCHS [options]
train_on() {
  "$steps/train.sh" "$data/$3" "$work/$1" --valid "$data/dev" --init "$work/$2" --epochs "$4" --precision int16 \
    --seed "$seed" --threads 1 "${@:5}"
}
control=(--learning-rate 3e-4) # the default of the criteria that it is compared with
alignments=(--alignments "ark:$work/ali/*/ali.gz" --transition-model "$work/lang/trans.mdl")
decode() { "$steps/tune_and_decode.sh" "$work/$1" "$data/dev" "$data/test" "$3" "$4" --graph "$work/$2" "${@:5}"; }
# MWER also corrects a bias towards blank, so it is compared with models whose bias is tuned away.
decode_ctc() { BLANK_PENALTIES="0 1 2 3 4 5" decode "$1" graph_ctc "0.8 1 0.65 0.5" "0 1"; }

features() {
  import_corpus
  seqtrain features "$data/train" --speeds 0.9,1,1.1 --out "$data/train_sp"
}
graphs() {
  rm -rf "$work"/{lang,graph}
  { echo "<UNK> SPN"; awk '$1 != "<UNK>"' < "$lexicon"; } > "$work/lexicon.txt"
  seqtrain lang "$work/lexicon.txt" "$work/lang" --unknown "<UNK>"
  seqtrain graph "$work/lang" "$work/graph" --lm "$trigram" --data "$data/train_sp" --data "$data/dev"
}
lfmmi() {
  train lfmmi --criterion lfmmi --config "$here/conf/lfmmi.toml" --transition-model "$work/graph/trans.mdl" \
    --den-graph "$work/graph/den.fst" --num-graphs "ark:$work/graph/num.fsts"
}
ctc() { train ctc --criterion ctc --units bpe --num-pieces 100 --config "$here/conf/ctc.toml"; }
training() { side_by_side lfmmi ctc; }
decoding() {
  decode lfmmi graph "1 1.2" "0 1"

  rm -rf "$work/graph_ctc"
  seqtrain lang "$work/lexicon.txt" "$work/graph_ctc" --model "$work/ctc"
  seqtrain graph "$work/graph_ctc" "$work/graph_ctc" --lm "$trigram"
  decode_ctc ctc
}
cross_entropy() {
  for part in train_sp dev; do seqtrain align "$work/lfmmi" "$data/$part" "$work/lang" "$work/ali/$part"; done
  train ce --criterion ce --config "$here/conf/ce.toml" "${alignments[@]}"
}
after_ce() {
  train_on ce_smbr ce train_sp 4 --criterion smbr --graph "$work/graph"
  train_on ce_control ce train_sp 4 --criterion ce "${alignments[@]}" "${control[@]}"
}
the_others() {
  train_on ce_mmi ce train_sp 1 --criterion mmi --graph "$work/graph"
  train_on ctc_mwer ctc train_sp 1 --criterion mwer --graph "$work/graph_ctc" --config "$here/conf/after_ctc.toml"
  train_on ctc_control ctc train_sp 1 --criterion ctc --config "$here/conf/after_ctc.toml" "${control[@]}"
  seqtrain data subset "$data/train_sp" "$data/one_speed" --keep "$data/train/text"
  train_on lfmmi_smbr lfmmi one_speed 1 --criterion smbr --graph "$work/graph"
  train_on lfmmi_control lfmmi one_speed 1 --criterion lfmmi --graph "$work/graph" "${control[@]}"
}
sequence_training() { side_by_side after_ce the_others; }
sequence_decoding() {
  for system in ce ce_smbr ce_mmi ce_control; do decode "$system" graph "0.5 0.4 0.65 0.3" 1; done
  for system in ctc_mwer ctc_control; do decode_ctc "$system"; done
  for system in lfmmi_smbr lfmmi_control; do decode "$system" graph "1 1.2" "0 1"; done
}

stage 0 features
stage 1 graphs
stage 2 training
stage 3 decoding
stage 4 cross_entropy
stage 5 sequence_training
stage 6 sequence_decoding

compare() {
  echo
  "$steps/comparisons.sh" "$work" "$data/test" "$@"
}
{
  cat "$here/sequence_training_header.md"
  "$steps/results.sh" "$work" "$data/dev" "$data/test" lfmmi lfmmi_smbr lfmmi_control \
    ctc ctc_mwer ctc_control ce ce_mmi ce_smbr ce_control
  printf '\nSequence training and its control, against the model that both started from:\n'
  compare ce ce_mmi ce_smbr ce_control
  compare ctc ctc_mwer ctc_control
  compare lfmmi lfmmi_smbr lfmmi_control
  printf '\nSequence training against its control:\n'
  compare ce_control ce_mmi ce_smbr
  compare ctc_control ctc_mwer
  compare lfmmi_control lfmmi_smbr
} > "$work/RESULTS.md.part"
mv "$work/RESULTS.md.part" "$work/RESULTS.md"
cat "$work/RESULTS.md"
