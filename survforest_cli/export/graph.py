"""Declare the inputs and outputs of a model's ONNX file, and predict from the one to the other."""

import copy
import dataclasses
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

import survforest_cli.export.kernels  # noqa: F401 (it registers the twins)
from survforest_cli.errors import InputError, listing
from survforest_cli.export.tensor import Graph, Lookup, Tensor
from survforest_cli.features.values import Feature
from survforest_cli.model.model import Model
from survforest_cli.parallel import Workers
from survforest_cli.predict.options import ForecastOptions
from survforest_cli.predict.outputs import Outputs
from survforest_cli.survival.landmarks import SO_FAR
from survforest_cli.survival.time_grid import TimeGrid


def to_onnx(model: Model, options: ForecastOptions, workers: Workers) -> bytes:
    """The file's content. Its inputs and outputs are vectors, with one item for each row."""
    graph, features, plan = Graph(), model.encoding.features, model.landmarking
    kinds = {own.name: object if own.kind == "category" else float for own in features}
    so_far = options.given or ""
    if plan:  # its time so far is among its features, unless --given renames it
        so_far = so_far or SO_FAR
        kinds.pop(SO_FAR, None)
    if so_far and kinds.setdefault(so_far, float) is object:
        raise InputError(f"--given must be a time, and {so_far} is a category of the model.")
    inputs = {name: graph.variable(kind, [None], name) for name, kind in kinds.items()}
    given: Any = inputs.get(so_far)
    known = inputs | ({SO_FAR: given.clip(max=plan.late)} if plan else {})
    values = np.stack([_values(known[own.name], own, model.schema.na) for own in features])

    fitted = dataclasses.replace(model.fitted, grid=_for_tensors(model.grid))
    outputs = Outputs(dataclasses.replace(model, fitted=fitted), options, workers, bool(so_far))
    if clash := inputs.keys() & outputs.names:
        raise InputError(f"{listing(clash)} would name both an input and an output. Rename it.")
    results = outputs.predict(fitted.inputs(values), given).values
    return graph.file(inputs.values(), dict(zip(outputs.names, results.T, strict=True)))


def _for_tensors(grid: TimeGrid) -> TimeGrid:
    """A copy, whose tables can be read at each row's own steps."""
    grid = copy.deepcopy(grid)
    vars(grid).update(edges=grid.edges)  # it is made on first use, and must be among the tables
    for part in filter(None, (grid, grid.smoother)):
        tables = {name: x for name, x in vars(part).items() if isinstance(x, np.ndarray)}
        vars(part).update({name: table.view(Lookup) for name, table in tables.items()})
    return grid


def _values(column: Tensor, feature: Feature, na: Iterable[str]) -> Any:
    """As `read_values`: a category becomes the position of its level, or NaN.

    ONNX knows only the letter case of ASCII, so the usual spellings of other text are listed.
    """
    if feature.kind != "category":
        return column
    names = [*feature.levels, *(feature.codes or ()), *na]
    names += [f"{name}.0" for name in names if name.lstrip("-").isdigit()]
    names += [name.removesuffix(".0") for name in names]
    cased = (form(name) for name in names for form in (str, str.lower, str.upper, str.title))
    spelled = {
        unicodedata.normalize(form, name) for name in cased for form in ("NFC", "NFD", "NFKC")
    }
    lowered = sorted({name.encode().lower().decode() for name in spelled})
    missing = {word.casefold() for word in na}
    # With a space after it, a name is looked up as another spelling, even if it is a level itself.
    loose = [feature.position("" if key.casefold() in missing else f"{key} ") for key in lowered]

    def look_up(text: Tensor, keys: Iterable[str], positions: Iterable[float]) -> Tensor:
        table = {"keys_strings": [*keys], "values_floats": [*map(float, positions)]}
        return text.apply("LabelEncoder", domain="ai.onnx.ml", default_float=np.nan, **table)

    # Neither of these operators takes a batch with no words in it, so one is put in front.
    padded = column.graph.node("Concat", np.array(["-"], object), column, axis=0)
    trimmed = padded.apply("StringSplit", maxsplit=0)[:, 0]
    lower = trimmed.apply("StringNormalizer", case_change_action="LOWER", locale="C")
    exact: Any = look_up(trimmed, feature.levels, range(len(feature.levels)))
    return np.where(np.isnan(exact), look_up(lower, lowered, loose), exact).astype(float)[1:]
