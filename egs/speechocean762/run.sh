#!/usr/bin/env bash
# speechocean762: fine-tune wav2vec2 and Parakeet on accented English.
#
# usage: run.sh [--stage N] [--seed N] CORPUS_DIR WORK_DIR
#   README.md says what CORPUS_DIR must hold. Needs seqtrain with the extra `hf`.
#   PRETRAINED and PARAKEET name other models than facebook/wav2vec2-base-960h and nvidia/parakeet-tdt-0.6b-v3.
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
parakeet=${PARAKEET:-nvidia/parakeet-tdt-0.6b-v3}

for name in train test; do
  [ -f "$corpus/$name/wav.scp" ] || fail "$corpus has no $name/wav.scp; see $here/README.md"
done
lexicon=$corpus/lexicon.txt
[ -f "$lexicon" ] || lexicon=$corpus/resource/lexicon.txt
[ -f "$lexicon" ] || fail "$corpus has no lexicon.txt; see $here/README.md"

# score SYSTEM: run its network once on dev and test, for every decoding to share.
score() {
  seqtrain forward "$work/$1" "$data/dev_and_test" "ark:$work/$1/scores.ark" --precision auto
}
# train SYSTEM FROM [options]
train() {
  "$steps/train.sh" "$data/train" "$work/$1" --init "$work/$2" --seed "$seed" "${@:3}"
  score "$1"
}
decode_greedily() {
  for part in dev test; do
    seqtrain decode "$work/$1" "$data/$part" "$work/$1/decode_$part" --scores "ark:$work/$1/scores.ark"
  done
}
# decode SYSTEM GRAPH
decode() {
  "$steps/tune_and_decode.sh" "$work/$1" "$data/dev" "$data/test" "1 1.3 1.7 2.2 0.8 0.6" "0 1 -1" \
    --graph "$work/$2" --scores "ark:$work/$1/scores.ark"
}

prepare() {
  rm -rf "$data"
  seqtrain data subset "$corpus/test" "$data/test" --root "$corpus"
  if [ -d "$corpus/dev" ]; then
    seqtrain data subset "$corpus/train" "$data/train" --root "$corpus"
    seqtrain data subset "$corpus/dev" "$data/dev" --root "$corpus"
  else
    seqtrain data subset "$corpus/train" "$data/official_train" --root "$corpus"
    seqtrain data split "$data/official_train" "$data/train" "$data/dev"
  fi
  seqtrain data combine "$data/dev" "$data/test" "$data/dev_and_test"

  awk '{ for (i = 2; i <= NF; i++) sub(/[0-9]$/, "", $i); $1 = $1 } !seen[$0]++' < "$lexicon" > "$work/lexicon.txt"
  seqtrain lm "$data/train" "$work/trigram.arpa" --lexicon "$work/lexicon.txt"
  mkdir -p "$work/imported"
  seqtrain import-hf "${PRETRAINED:-facebook/wav2vec2-base-960h}" "$work/imported/final.model"
  echo 0 > "$work/imported/seconds"
}
ctc() {
  train ctc imported --criterion ctc --config "$here/conf/ctc.toml"
  decode_greedily ctc
}
ctc_with_lm() {
  rm -rf "$work"/{graph_ctc,ctc_lm}
  seqtrain lang "$work/lexicon.txt" "$work/graph_ctc" --model "$work/ctc"
  seqtrain graph "$work/graph_ctc" "$work/graph_ctc" --lm "$work/trigram.arpa"
  mkdir "$work/ctc_lm"
  ln -s ../ctc/{final.model,scores.ark,seconds} "$work/ctc_lm"
  decode ctc_lm graph_ctc
}
untrained() {
  score imported
  decode_greedily imported
}
parakeet() {
  mkdir -p "$work/parakeet"
  echo 0 > "$work/parakeet/seconds"
  for part in dev test; do seqtrain decode "$parakeet" "$data/$part" "$work/parakeet/decode_$part"; done
}
parakeet_tuned() {
  printf 'training.seed = %s\n' "$seed" > "$work/seed.toml"
  "$steps/timed.sh" "$work/parakeet_tuned/seconds" seqtrain build "$data/train" "$work/parakeet_tuned" --init "$parakeet" \
    --config "$work/seed.toml" --threads 1
  for part in dev test; do seqtrain decode "$work/parakeet_tuned" "$data/$part" "$work/parakeet_tuned/decode_$part"; done
}

stage 0 prepare
stage 1 ctc
stage 2 ctc_with_lm
stage 3 untrained
stage 4 parakeet
stage 5 parakeet_tuned

export SCORE_OPTIONS="--fold-case --strip-punctuation"
{
  cat "$here/results_header.md"
  "$steps/results.sh" "$work" "$data/dev" "$data/test" imported ctc ctc_lm parakeet parakeet_tuned |
    paste -d ' ' - "$here/conditions.txt"
  printf '\nPaired tests on the test set:\n\n'
  "$steps/comparisons.sh" "$work" "$data/test" parakeet parakeet_tuned
} > "$work/RESULTS.md.part"
mv "$work/RESULTS.md.part" "$work/RESULTS.md"
cat "$work/RESULTS.md"
