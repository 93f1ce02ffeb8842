#!/usr/bin/env bash
# Run a recipe with several seeds, since rounding alone moves the errors of a small test set.
#
# usage: seeds.sh RUN_SH CORPUS_DIR WORK_DIR SEED ...
#   Each run goes to WORK_DIR/seedN. WORK_DIR/RESULTS.md has their mean and range, and then the first one's page.
set -euo pipefail
recipe=$1 corpus=$2 work=$3
shift 3

pages=()
for seed in "$@"; do
  "$recipe" --seed "$seed" "$corpus" "$work/seed$seed"
  pages+=("$work/seed$seed/RESULTS.md")
done

{
  sed '/^| System/,$d' < "${pages[0]}"
  printf '## %s seeds\n\n' "$#"
  echo "| System | Test errors, by seed | Mean | Range | Mean test WER % | Mean dev errors |"
  echo "| --- | --- | --- | --- | --- | --- |"
  cat -- "${pages[@]}" | awk -F ' *[|] *' '$5 ~ /^[0-9]+ \/ [0-9]+$/ {
      split($5, test, " / "); name = $2; errors = test[1] + 0
      if (!runs[name]++) { order[++systems] = name; low[name] = high[name] = errors } else list[name] = list[name] ", "
      list[name] = list[name] errors; sum[name] += errors; dev[name] += $4; words = test[2]
      if (errors < low[name]) low[name] = errors
      if (errors > high[name]) high[name] = errors
    }
    END {
      for (i = 1; i <= systems; i++) {
        name = order[i]; mean = sum[name] / runs[name]
        printf "| %s | %s | %.1f | %d to %d | %.2f | %.1f |\n", name, list[name], mean, low[name], high[name],
          100 * mean / words, dev[name] / runs[name]
      }
    }'
  printf '\n## Seed %s\n\n' "$1"
  sed -n '/^| System/,$p' < "${pages[0]}"
} > "$work/RESULTS.md.part"
mv "$work/RESULTS.md.part" "$work/RESULTS.md"
