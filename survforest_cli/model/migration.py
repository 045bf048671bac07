"""Rewrite a model of an older format as a record of the current one."""

from typing import Any

import numpy as np

from survforest_cli.features.drift import CUTS
from survforest_cli.io.cells import spelling
from survforest_cli.kernels.types import Array, Bagging, Trees
from survforest_cli.methods.forest.parameters import why_none_held_out
from survforest_cli.methods.settings import Settings
from survforest_cli.survival.landmarks import SINCE, SO_FAR
from survforest_cli.survival.options import OutcomeRoles

Record = dict[str, Any]
Arrays = dict[str, Array]


def from_version_1(old: Record, old_arrays: Arrays) -> tuple[Record, Arrays]:
    """As version 2. It had one forest or Cox model, one sketch of its rows, and no first entry."""
    settings, training = old["settings"], old["training"]
    fitted, path = _version_1_learner(settings), "fitted"
    if any(old["calibration"].values()):
        fitted = {"kind": "recalibrated", "fields": old["calibration"], "parts": [fitted]}
        path = "fitted.0"
    groups = {"steps": "bins", "timeline": "grid", "trees": path, "cox": path}
    arrays = {}
    for member, array in old_arrays.items():
        group, name = member.replace("rivals", "competing").split(".")
        arrays[f"{groups.get(group, group)}.{name}"] = array

    fingerprint = training.pop("fingerprint")
    fingerprint |= {"outcomes": "", "chances": [fingerprint.pop("chance")]}
    fingerprint["sketch_sizes"] = [arrays["fingerprint.sketch"].size]
    asked = Settings(**old["asked"])
    bags = settings["sampling"], settings["sample_fraction"], settings["resample"]
    training |= {"effective_size": None, "table_columns": None, "copies_grouped": False}
    training["remarks"] = []
    training["settings"] = {k: v for k, v in settings.items() if asked.applies(k) and v is not None}
    training["why_none_held_out"] = why_none_held_out(*bags)

    periods = settings["method"] == "discrete"
    grid = old["timeline"] | {"start": 0.0, "periods": periods, "thinned": False}
    moved = {"options": old["asked"], "grid": grid, "fingerprint": fingerprint, "fitted": fitted}
    fields = "name", "kind", "missing", "low", "high", "levels", "codes"
    moved["features"] = {name: [own.get(name) for own in old["features"]] for name in fields}
    return old | moved | {"na": [], "landmarking": None}, arrays


def _version_1_learner(settings: Record) -> Record:
    if settings["method"] == "cox":
        return {"kind": "cox", "fields": {"seed": settings["seed"]}, "parts": []}
    bagging = settings["seed"], settings["sample_fraction"], settings["sampling"] == "bootstrap"
    fields = {"bagging": bagging, "aggregate": settings["aggregate"] or "hazard"}
    return {"kind": "forest", "fields": fields, "parts": []}


def from_version_2(old: Record, flat_arrays: Arrays) -> Record:
    """It had no schema, pooled the competing causes, and wrapped one fitted model in another."""
    arrays: dict[str, Arrays] = {}
    for member, array in flat_arrays.items():
        path, _, name = member.rpartition(".")
        arrays.setdefault(path, {})[name] = array
    grid = old["grid"] | arrays["grid"]
    events, competing = grid.pop("events"), grid.pop("competing")
    grid["failures"] = np.array([events, competing] if competing.any() else [events])
    columns = old["features"]
    features = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    features = [
        own | {"origin": own["name"]} if own["name"] in (SO_FAR, SINCE) else own for own in features
    ]
    encoding = arrays["encoding"] | {"features": features, "bins": arrays["bins"]}

    unwrapped = _unwrapped(old["fitted"], "fitted", arrays, grid["times"].size)
    fitted, *replicates = ({"encoding": encoding, "grid": grid} | own for own in unwrapped)
    if normal := arrays.get("normal"):
        normal["long_waits"] = _long_waits(features, arrays["bins"])
    if recalibration := old.get("recalibration"):
        recalibration["fingerprint"] |= arrays["recalibration"]
    return {
        "schema": _schema(old),
        "asked": old["options"],
        "fitted": fitted,
        "replicates": replicates[: len(replicates) // 2 * 2],
        "replicate_scales": [0.5] * (len(replicates) // 2),  # each pair was of two halves
        "fingerprint": old["fingerprint"] | arrays["fingerprint"],
        "training": old["training"],
        "landmarking": old["landmarking"],
        "normal": normal,
        "recalibration": recalibration,
    }


def _long_waits(features: list[Record], bins: Arrays) -> Array:
    """Its counts for drift took the top decile of the time since a visit from the codes."""
    waits = np.zeros(len(features))
    for at in np.flatnonzero([own["name"] == SINCE for own in features]):
        first, last = bins["start"][np.searchsorted(bins["source"], at) :][:2]
        edges, codes = (bins[name][first + 1 : last] for name in ("edge", "code"))
        waits[at] = 2 * edges[codes > CUTS[-1]].min(initial=features[at]["high"])
    return waits


def _unwrapped(entry: Record, path: str, arrays: dict[str, Arrays], steps: int) -> list[Record]:
    """The learner and adjustments of a fitted model, and then those of each replicate."""
    kind, fields, own = entry["kind"], entry["fields"], arrays.get(path, {})
    parts = (_unwrapped(p, f"{path}.{at}", arrays, steps) for at, p in enumerate(entry["parts"]))
    inner = [fitted for part in parts for fitted in part] or [{"learner": None, "adjustments": []}]
    if kind == "forest":
        bagging = dict(zip(Bagging._fields, fields["bagging"], strict=True))
        learner = fields | {"kind": kind, "trees": _trees(own), "bagging": bagging}
        return [{"learner": learner, "adjustments": []}]
    if kind == "cox":
        return [{"learner": fields | own | {"kind": kind}, "adjustments": []}]
    if kind != "replicated":
        for fitted in inner:
            fitted["adjustments"].append(_adjustment(kind, fields | own, steps))
    return inner


def _adjustment(kind: str, old: Record, steps: int) -> Record:
    if kind == "recalibrated":
        slope = {"stretch": [old["stretch"]], "centre": [0.0], "of_risk": True}
        return {"knots": [0, steps], "shift": [[old["shift"]]], "slope": slope}
    if kind == "updated":
        slope = {
            "stretch": old["slope"].astype(float) - 1,
            "centre": old["centre"],
            "of_risk": False,
        }
        return {"knots": [*old["starts"].tolist(), steps], "shift": old["shift"], "slope": slope}
    booster = {"trees": _trees(old), "fold_start": old["fold_start"], "seed": old["seed"]}
    return {"knots": old["knots"], "shift": old["shift"], "booster": booster, "power": old["power"]}


def _trees(old: Arrays) -> Arrays:
    by_cause = [old["events"], old["competing"]] if old["competing"].size else [old["events"]]
    return {name: old[name] for name in Trees._fields} | {"events": np.column_stack(by_cause)}


def _schema(old: Record) -> Record:
    roles = OutcomeRoles(**old["roles"])
    by_status = roles.censor_value, roles.event_value, roles.competing
    statuses = {spelling(value): n for n, values in enumerate(by_status) for value in values}
    causes = ["+".join(values) for values in by_status[1:] if values] or ["event"]
    events = {"causes": causes, "statuses": statuses}
    return {"roles": old["roles"], "events": events, "choice": _choice(old), "na": old["na"]}


def _choice(old: Record) -> Record:
    """The user's choices of features were not kept, but what they led to shows them."""
    left_out, columns = old["training"]["left_out"], old["training"]["table_columns"]
    features = zip(old["features"]["name"], old["features"]["kind"], strict=True)
    kinds = {name: kind for name, kind in features if name not in (SO_FAR, SINCE)}
    return {
        "features": [*kinds] if len(kinds) + len(left_out) < (columns or 0) else [],
        "exclude": [name for name, why in left_out.items() if why == "excluded"],
        "categorical": [name for name, kind in kinds.items() if kind == "category"],
    }
