#!/bin/sh
# survforest among standard Unix tools, on simulated patients. Writes to the current folder.
set -eu
data=$(dirname "$0")
survforest fit "$data/patients.csv" --id id -q > summary.csv

echo "The five smokers at highest one-year risk:"
awk -F, 'NR == 1 || $9 == "yes"' "$data/new_patients.csv" |
    survforest predict patients.sforest -q --at 365 |
    tail -n +2 | sort -t, -k2 -gr | head -5

echo "Accuracy of the piped predictions:"
survforest predict patients.sforest "$data/new_patients.csv" -q --at 365 --keep time,event |
    survforest evaluate - | grep -E ',(auc|scaled_brier),' | cut -d, -f2-
