#!/usr/bin/env bash
# List AN4 as the data directories train, dev and test. Dev is every twelfth training speaker.
#
# usage: prepare_data.sh CORPUS_DIR DATA_DIR
set -euo pipefail
export LC_ALL=C
corpus=$(cd "$1" && pwd) data=$2

# One line for each utterance: key, speaker, file without its suffix, and words.
utterances() {
  tr -d '\r' < "$corpus/etc/an4_$1.transcription" | awk '
    NR == FNR { id = $NF; gsub(/[()]/, "", id); $NF = ""; gsub(/<\/?s>/, ""); $1 = $1; words[id] = $0; next }
    NF { sub(/\r$/, ""); split($1, path, "/"); split(path[3], id_parts, "-")
         print path[2] "-" id_parts[1] "-" id_parts[3], path[2], $1, words[path[3]] }
  ' - "$corpus/etc/an4_$1.fileids" | sort
}

write_lists() {
  local folder=$data/$1 key speaker file words
  mkdir -p "$folder"
  while read -r key speaker file words; do
    if [ -f "$corpus/wav/$file.wav" ]; then file=$file.wav; else file=$file.flac; fi
    echo "$key $corpus/wav/$file" >&3
    echo "$key $speaker" >&4
    echo "$key $words"
  done > "$folder/text" 3> "$folder/wav.scp" 4> "$folder/utt2spk"
}

speakers() { awk -v held_out="$1" '!($2 in rank) { rank[$2] = ++count } (rank[$2] % 12 == 5) == held_out'; }

utterances train | speakers 0 | write_lists train
utterances train | speakers 1 | write_lists dev
utterances test | write_lists test
