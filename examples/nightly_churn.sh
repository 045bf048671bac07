#!/bin/sh
# Score simulated customers for their risk of leaving in the next three months.
# Writes to the current folder. To run it at 02:30 each night, add to your crontab:
#
#   30 2 * * * cd /srv/churn && PATH=/srv/churn/.venv/bin:$PATH sh examples/nightly_churn.sh
#
# With -q nothing is printed unless something is wrong, so cron sends mail only then.
set -eu
data=$(dirname "$0")

[ -f churn.sforest ] || survforest fit "$data/customers.csv" -q --method discrete \
    --time tenure --event churned --id customer -o churn.sforest > churn_summary.csv

# Today's customers: those who have not left, and whose next three months the model covers.
awk -F, 'NR == 1 || ($3 == "no" && $2 <= 33)' "$data/customers.csv" | gzip > today.csv.gz

# If this fails, yesterday's scores stay as they were.
survforest predict churn.sforest today.csv.gz -q --given tenure --at 3 \
    --strict --summary run.json -o scores.parquet
