#!/bin/sh
# Discrete-time analyses of simulated data. Writes to the current folder.
set -eu
data=$(dirname "$0")

# Tenure is in whole months, so the months are the periods. Annual plans lapse at renewal.
survforest fit "$data/customers.csv" --method discrete --time tenure --event churned \
    --id customer -o months.sforest > months_summary.csv
printf 'plan,logins,tickets,region\nmonthly,9,1,EU\nannual,9,1,EU\n' |
    survforest predict months.sforest --type hazard --at 11,12,13 --keep plan

# Days are grouped into years.
survforest fit "$data/patients.csv" --method discrete --intervals width=365 \
    --id id -o years.sforest > years_summary.csv
survforest evaluate years.sforest "$data/new_patients.csv" --at 365,730 | grep discrete_c
