#!/bin/sh
# Develop and validate a risk model on simulated patients. Writes to the current folder.
set -eu
data=$(dirname "$0")

# Develop: the forest, and a regression that it ought to beat.
survforest fit "$data/patients.csv" --id id -o forest.sforest > forest_summary.csv
survforest fit "$data/patients.csv" --id id --method cox -o cox.sforest > cox_summary.csv

# Validate internally, with tuning redone in each fold.
survforest evaluate forest.sforest "$data/patients.csv" --folds 5 --at 365,1095 -o internal.csv

# Validate externally, with confidence intervals and subgroups.
for model in forest cox; do
    survforest evaluate $model.sforest "$data/new_patients.csv" --at 365,1095 \
        --bootstrap 100 --by sex --plot ${model}_validation.png -o ${model}_external.csv
done
grep '^(all),test,auc' forest_external.csv cox_external.csv

# Explain.
survforest importance forest.sforest "$data/patients.csv" --plot importance.png
survforest pdp forest.sforest "$data/patients.csv" --feature pressure --feature stage \
    --at 1095 --plot dependence.png -o dependence.csv
