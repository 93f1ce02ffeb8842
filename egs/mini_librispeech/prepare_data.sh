#!/usr/bin/env bash
# List folders in LibriSpeech's layout as one data directory. The audio may be FLAC or Opus.
#
# usage: prepare_data.sh FOLDER ... DATA_DIR
set -euo pipefail
export LC_ALL=C
data=${*: -1}

mkdir -p "$data"
for folder in "${@:1:$#-1}"; do
  find -L "$(cd "$folder" && pwd)" -name '*.trans.txt'
done | while read -r transcripts; do
  while read -r key words || [ -n "$key" ]; do
    [ -n "$key" ] || continue
    audio=${transcripts%/*}/$key.flac
    if [ ! -f "$audio" ]; then audio=${audio%.flac}.opus; fi
    echo "$key $audio" >&3
    echo "$key ${key%%-*}" >&4
    echo "$key $words"
  done < "$transcripts"
done > "$data/text" 3> "$data/wav.scp" 4> "$data/utt2spk"
for list in text wav.scp utt2spk; do sort -o "$data/$list" "$data/$list"; done
