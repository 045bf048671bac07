"""An evaluation's report as a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from survforest_cli.analysis.report import Report
from survforest_cli.errors import InputError


def report_table(report: Report, which: str) -> pa.Table:
    """One of the report's three tables, in long form."""
    records: list[dict[str, Any]] = []
    for part in (report, *report.get("groups", ())):
        group = {"group": part.get("group", "(all)")} if "groups" in report else {}
        if which == "metrics":
            records += (group | record for record in _metric_records(part, report))
            continue
        for result in part["horizons"]:
            rows = result.get(which.replace("-", "_"), ())
            records += (group | {"time": float(result["time"])} | _flat(row) for row in rows)
    if not records:
        raise InputError(f"There is no {which} table, as no horizon has risks, cases and controls.")
    return pa.table({k: pa.array([r[k] for r in records], from_pandas=True) for k in records[0]})


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """A row's one interval becomes the columns `lower` and `upper`."""
    flat = {name: value for name, value in row.items() if not name.endswith("_ci")}
    for name in row.keys() - flat.keys():
        flat["lower"], flat["upper"] = row[name] or (np.nan, np.nan)
    return flat


def _metric_records(part: Report, report: Report) -> Iterator[dict[str, Any]]:
    for result in (part, *part["horizons"]):
        time = float(result.get("time", np.nan))
        for name, value in result.items():
            if name != "time" and isinstance(value, int | float):
                record = {"sample": report["sample"], "metric": name, "time": time}
                record["value"] = round(float(value), 10)
                if "harrell_c_ci" in report:
                    interval = np.round(result.get(f"{name}_ci") or (np.nan, np.nan), 10)
                    record["lower"], record["upper"] = interval.tolist()
                yield record
