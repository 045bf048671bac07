#!/bin/sh
# Score simulated accounts for their risk of leaving, straight from a warehouse's export.
# Writes to the current folder. To run it at 02:30 each night, add to your crontab:
#
#   30 2 * * * cd /srv/churn && PATH=/srv/churn/.venv/bin:$PATH sh examples/nightly_churn.sh
#
# With -q nothing is printed unless something is wrong, so cron sends mail only then.
set -eu
data=$(dirname "$0")
day=2026-12-31    # the sample export ends here; with a live one, use: today

# Fit once, from the dates of joining and leaving and a raw log of events.
# Delete the model to refit it.
[ -f churn.sforest ] || survforest fit "$data/accounts.csv" -q --id account \
    --start joined --end left --as-of "$day" --visits "$data/events.csv" --visit-time seen \
    --visit-kind type -o churn.sforest > churn_summary.csv

score() {
    survforest predict churn.sforest "$data/accounts.csv" -q --visits "$data/events.csv" \
        --as-of "$day" --extrapolate --max-drift 0.25 "$@"
}

# Each customer gets two risks, and the two features that raise the later one most.
# If the export has drifted, this fails, and yesterday's scores stay as they were.
score --at 30,90 --keep region --reasons 2 --summary run.json -o scores.csv
score --type rmst --at 1095 --keep fee -o days_left.csv

# The 30-day risks add up to the number expected to leave. Those who have left have empty cells.
awk -F, 'NR > 1 { leaving[$2] += $3 }
    END { for (region in leaving) printf "%s,%.1f\n", region, leaving[region] }' scores.csv |
    sort > cancellations_by_region.csv

# Lifetime value over the next three years is the monthly fee times the months that remain.
awk -F, 'NR > 1 && $3 != "" { printf "%s,%.2f\n", $1, $2 * $3 / 30.4375 }' days_left.csv \
    > lifetime_value.csv
