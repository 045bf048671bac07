#!/bin/sh
# Develop, validate and explain a risk model on simulated patients. Writes to the current folder.
set -eu
data=$(dirname "$0")

# Develop three models: the forest, a regression that it must beat, and a forest of four features.
# The replicates are small refits, which --stability needs below.
survforest fit "$data/patients.csv" --id id --replicates 10 -o forest.sforest > forest_summary.csv
survforest fit "$data/patients.csv" --id id --method cox --knots 4 -o cox.sforest > cox_summary.csv
survforest fit "$data/patients.csv" --id id --select 4 -o small.sforest > small_summary.csv

# Validate internally, with tuning redone in each fold.
survforest evaluate forest.sforest "$data/patients.csv" --folds 5 --at 365,1095 -o internal.csv

# Validate on new patients, with intervals, subgroups and both rivals. A row that names a rival is
# a difference: the forest's figure minus the rival's. For a page to share, use -o report.html.
survforest evaluate forest.sforest "$data/new_patients.csv" --at 365,1095 --bootstrap 100 \
    --by sex --against cox.sforest --against small.sforest --plot validation.png -o external.csv
head -1 external.csv
grep '(all),.*,auc,' external.csv

# Adapt the risks to the new patients' population.
survforest recalibrate forest.sforest "$data/new_patients.csv" -o local.sforest > recalibration.csv

# Explain the model: which features matter, and how the risk depends on two of them.
survforest importance forest.sforest "$data/patients.csv" --plot importance.png
survforest pdp forest.sforest "$data/patients.csv" --feature pressure --feature stage \
    --at 1095 --plot dependence.png -o dependence.csv

# Explain one patient: where the risk comes from, and how far another training sample would move it.
head -2 "$data/new_patients.csv" > patient.csv
survforest explain forest.sforest patient.csv --at 1095 --plot why.png -o why.csv
survforest predict forest.sforest patient.csv --at 1095 --stability
