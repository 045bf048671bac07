"""Rewrite the manifest of an older format as the current one. The arrays stay as they are."""

from survforest_cli.io.cells import spelling
from survforest_cli.methods.forest.parameters import why_none_held_out
from survforest_cli.methods.settings import Settings
from survforest_cli.model.archive import Manifest
from survforest_cli.survival.landmarks import CLOCKS
from survforest_cli.survival.options import OutcomeRoles


def from_version_1(old: Manifest) -> Manifest:
    """Version 1 had one forest or Cox model, one sketch of its rows, and no time of first entry."""
    settings, training = old["settings"], old["training"]
    fitted = _fitted(settings)
    path = "fitted"
    if any(old["calibration"].values()):
        fitted = {"kind": "recalibrated", "fields": old["calibration"], "parts": [fitted]}
        path = "fitted.0"
    groups = {"steps": "bins", "timeline": "grid", "trees": path, "cox": path}
    arrays = {}
    for member, entry in old["arrays"].items():
        group, name = member.replace("rivals", "competing").split(".")
        arrays[f"{groups.get(group, group)}.{name}"] = entry | {"member": member}
    fingerprint = training.pop("fingerprint")
    asked = Settings(**old["asked"])
    fingerprint |= {"outcomes": "", "chances": [fingerprint.pop("chance")]}
    fingerprint["sketch_sizes"] = old["arrays"]["fingerprint.sketch"]["shape"]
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
    return old | moved | {"version": 2, "na": [], "landmarking": None, "arrays": arrays}


def from_version_2(old: Manifest) -> Manifest:
    """Version 2 had no schema, and pooled the competing causes."""
    roles = OutcomeRoles(**old["roles"])
    by_status = roles.censor_value, roles.event_value, roles.competing
    statuses = {spelling(value): n for n, values in enumerate(by_status) for value in values}
    causes = ["+".join(values) for values in by_status[1:] if values] or ["event"]
    events = {"causes": causes, "statuses": statuses}
    schema = {"roles": old["roles"], "events": events, "choice": _choice(old), "na": old["na"]}
    return old | {"version": 3, "schema": schema}


def _choice(old: Manifest) -> Manifest:
    """The user's choices of features were not kept, but what they led to shows them."""
    left_out, columns = old["training"]["left_out"], old["training"]["table_columns"]
    features = zip(old["features"]["name"], old["features"]["kind"], strict=True)
    kinds = {name: kind for name, kind in features if name not in CLOCKS}
    return {
        "features": [*kinds] if len(kinds) + len(left_out) < (columns or 0) else [],
        "exclude": [name for name, why in left_out.items() if why == "excluded"],
        "categorical": [name for name, kind in kinds.items() if kind == "category"],
    }


def _fitted(settings: Manifest) -> Manifest:
    if settings["method"] == "cox":
        return {"kind": "cox", "fields": {"seed": settings["seed"]}, "parts": []}
    bagging = settings["seed"], settings["sample_fraction"], settings["sampling"] == "bootstrap"
    fields = {"bagging": bagging, "aggregate": settings["aggregate"] or "hazard"}
    return {"kind": "forest", "fields": fields, "parts": []}
