# shellcheck shell=bash disable=SC2034,SC2154
# Sourced by both recipes, once $corpus and $data are set.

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

import_corpus() {
  seqtrain data import --format librispeech "$train_part" "$data/train"
  if [ "${dev_part##*/}" = dev ]; then
    seqtrain data import --format librispeech "$dev_part" "$data/dev"
    seqtrain data import --format librispeech "$(first_of test)" "$data/test"
  else # every third speaker is for tuning, and the others are for the test
    speakers=("$dev_part"/*/)
    tuning=() testing=()
    for i in "${!speakers[@]}"; do
      if ((i % 3)); then testing+=("${speakers[i]}"); else tuning+=("${speakers[i]}"); fi
    done
    seqtrain data import --format librispeech "${tuning[@]}" "$data/dev"
    seqtrain data import --format librispeech "${testing[@]}" "$data/test"
  fi
  seqtrain features "$data/dev"
  seqtrain features "$data/test"
}
