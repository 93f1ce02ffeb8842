#!/usr/bin/env bash
# Mini LibriSpeech with the defaults: `seqtrain build`, its network with the corpus's trigram, and word-piece CTC.
#
# usage: run.sh [--stage N] [--seed N] CORPUS_DIR WORK_DIR
#   README.md says what CORPUS_DIR must hold. Needs seqtrain with the extra `espeak`.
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

# build SYSTEM [options]
build() {
  printf 'training.seed = %s\n' "$seed" > "$work/$1.toml"
  "$steps/timed.sh" "$work/$1/seconds" seqtrain build "$train_part" "$work/$1" --language en-us --lm-text "$lm_text" \
    --config "$work/$1.toml" --threads 1 "${@:2}"
}
# decode SYSTEM [options]
decode() {
  for part in dev test; do seqtrain decode "$work/$1" "$data/$part" "$work/$1/decode_$part" "${@:2}"; done
}
# tune SYSTEM GRAPH
tune() {
  seqtrain tune "$work/$1" "$data/dev" --graph "$work/$2" | awk '{ print $2 ", " $4 ($6 ? ", " $6 : "") }' > "$work/$1/weights"
}
# trigram_graph SYSTEM GRAPH [options of lang]
trigram_graph() {
  rm -rf "${work:?}/$2"
  seqtrain lang "$work/words.txt" "$work/$2" --model "$work/$1" "${@:3}"
  seqtrain graph "$work/$2" "$work/$2" --lm "$trigram"
}
# copy_of SYSTEM NEW_SYSTEM
copy_of() {
  mkdir -p "$work/$2"
  cp "$work/$1"/{final.model,seconds} "$work/$2"
}

prepare() {
  import_corpus
  gzip -dc "$trigram" | awk '/^\\/ { section = $1; next } section == "\\1-grams:" && NF && $2 !~ /^</ { print $2 }' > "$work/words.txt"
}
whole_build() { build build; }
quick_build_and_ctc() {
  build quick --quick
  "$steps/train.sh" "$work/quick/data/all" "$work/ctc" --valid "$data/dev" --criterion ctc --num-pieces 100 \
    --seed "$seed" --threads 1
}
training() { side_by_side whole_build quick_build_and_ctc; }
the_others() {
  decode quick
  trigram_graph ctc graph_ctc
  tune ctc graph_ctc
  decode ctc
}
decoding() { decode build; }
with_the_trigram() {
  trigram_graph build graph --language en-us
  cp "$work/build/graph/den.fst" "$work/graph" # for --adapt
  copy_of build lfmmi_unadapted
  tune lfmmi_unadapted graph
  decode lfmmi_unadapted
  copy_of lfmmi_unadapted lfmmi
  cp "$work/lfmmi_unadapted/weights" "$work/lfmmi"
  decode lfmmi --adapt
}

stage 0 prepare
stage 1 training
stage 2 the_others
stage 3 decoding
stage 4 with_the_trigram

{
  cat "$here/results_header.md"
  "$steps/results.sh" "$work" "$data/dev" "$data/test" build quick lfmmi lfmmi_unadapted ctc
  printf '\nPaired tests on the test set:\n\n'
  "$steps/comparisons.sh" "$work" "$data/test" build quick lfmmi lfmmi_unadapted ctc
} > "$work/RESULTS.md.part"
mv "$work/RESULTS.md.part" "$work/RESULTS.md"
cat "$work/RESULTS.md"
