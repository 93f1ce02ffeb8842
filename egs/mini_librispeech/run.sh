#!/usr/bin/env bash
# Mini LibriSpeech from the audio, with no Kaldi: LF-MMI and word-piece CTC with a trigram, and LF-MMI with a 4-gram.
#
# usage: run.sh [--stage N] [--seed N] CORPUS_DIR WORK_DIR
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

# The first of these names that the corpus has. OpenSLR's archives unpack into LibriSpeech/.
first_of() {
  local name place
  for name in "$@"; do
    for place in "$corpus/$name" "$corpus/LibriSpeech/$name"; do
      if [ -e "$place" ]; then echo "$place"; return; fi
    done
  done
  fail "$corpus has none of: $*; see $here/README.md"
}
train_part=$(first_of train-clean-5)
dev_part=$(first_of dev dev-clean-2)
lexicon=$(first_of lexicon.txt librispeech-lexicon.txt)
trigram=$(first_of 3gram-pruned.arpa.gz 3-gram.pruned.3e-7.arpa.gz)
lm_text=$(first_of lm-text.txt.gz)

train() {
  "$steps/train.sh" "$data/train_sp" "$work/$1" --valid "$data/dev" --preset large-vocabulary --precision int16 \
    --seed "$seed" --threads 1 "${@:2}"
}
decode() { "$steps/tune_and_decode.sh" "$work/$1" "$data/dev" "$data/test" "$3" "$4" --graph "$work/$2" "${@:5}"; }

features() {
  "$here/prepare_data.sh" "$train_part" "$data/train"
  if [ "${dev_part##*/}" = dev ]; then
    "$here/prepare_data.sh" "$dev_part" "$data/dev"
    "$here/prepare_data.sh" "$(first_of test)" "$data/test"
  else # every third speaker is for tuning, and the others are for the test
    speakers=("$dev_part"/*/)
    tuning=() testing=()
    for i in "${!speakers[@]}"; do
      if ((i % 3)); then testing+=("${speakers[i]}"); else tuning+=("${speakers[i]}"); fi
    done
    "$here/prepare_data.sh" "${tuning[@]}" "$data/dev"
    "$here/prepare_data.sh" "${testing[@]}" "$data/test"
  fi
  seqtrain features "$data/train" --speeds 0.9,1,1.1 --out "$data/train_sp"
  seqtrain features "$data/dev"
  seqtrain features "$data/test"
}
graphs() {
  rm -rf "$work"/{lang,graph,graph_4gram}
  { echo "<UNK> SPN"; awk '$1 != "<UNK>"' < "$lexicon"; } > "$work/lexicon.txt"
  seqtrain lang "$work/lexicon.txt" "$work/lang" --unknown "<UNK>"
  seqtrain graph "$work/lang" "$work/graph" --lm "$trigram" --data "$data/train_sp" --data "$data/dev"
  seqtrain lm "$lm_text" "$work/4gram.arpa" --order 4 --no-keys
  seqtrain lm "$work/4gram.arpa" "$work/4gram-pruned.arpa" --max-ngrams 1000000
  seqtrain graph "$work/lang" "$work/graph_4gram" --lm "$work/4gram-pruned.arpa"
  cp "$work/graph/den.fst" "$work/graph_4gram" # for --adapt
}
lfmmi() {
  train lfmmi --criterion lfmmi --transition-model "$work/graph/trans.mdl" \
    --den-graph "$work/graph/den.fst" --num-graphs "ark:$work/graph/num.fsts"
}
ctc() { train ctc --criterion ctc --units bpe --num-pieces 100 --config "$here/conf/ctc.toml"; }
training() { side_by_side lfmmi ctc; }
decoding() {
  for system in lfmmi_unadapted lfmmi_4gram; do
    mkdir -p "$work/$system"
    cp "$work"/lfmmi/{final.model,seconds} "$work/$system"
  done
  decode lfmmi_unadapted graph "1 1.2" "0 1"
  decode lfmmi graph "1 1.2" "0 1" --adapt
  decode lfmmi_4gram graph_4gram "1 1.2" "0 1" --adapt --lm "$work/4gram.arpa"

  rm -rf "$work/graph_ctc"
  seqtrain lang "$work/lexicon.txt" "$work/graph_ctc" --model "$work/ctc"
  seqtrain graph "$work/graph_ctc" "$work/graph_ctc" --lm "$trigram"
  decode ctc graph_ctc "1.5 1" "-2 0"
}

stage 0 features
stage 1 graphs
stage 2 training
stage 3 decoding

{
  cat "$here/results_header.md"
  "$steps/results.sh" "$work" "$data/dev" "$data/test" lfmmi lfmmi_unadapted lfmmi_4gram ctc
  printf '\nPaired tests on the test set:\n\n'
  "$steps/comparisons.sh" "$work" "$data/test" lfmmi lfmmi_unadapted lfmmi_4gram ctc
} > "$work/RESULTS.md.part"
mv "$work/RESULTS.md.part" "$work/RESULTS.md"
cat "$work/RESULTS.md"
