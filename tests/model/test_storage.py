"""The model file: old ones open, and bad ones are refused before any kernel sees them."""

import contextlib
import dataclasses
import functools
import io
import json
import operator
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, cohort, small
from hypothesis import given
from hypothesis import strategies as st

from survforest_cli import InputError, SurvivalForest, load
from survforest_cli.cli.main import run
from survforest_cli.kernels.types import Trees
from survforest_cli.methods.adjustment import Adjustment
from survforest_cli.model import migration
from survforest_cli.model.storage import VERSION

SAVED = Path(__file__).parent / "saved" / "v1"
SAVED_2 = SAVED.parent / "v2"
OLD = {1: sorted(SAVED.glob("*.sforest")), 2: sorted(SAVED_2.glob("*.sforest"))}
NEW = cohort(20, seed=9)


def trees_of(forest):
    return forest.model_.fitted.learner.trees


@pytest.mark.parametrize("name", sorted(path.stem for path in SAVED.glob("*.sforest")))
def test_version_1_models_open_and_predict_as_they_did(name):
    model, expected = load(SAVED / f"{name}.sforest"), pd.read_csv(SAVED / "expected.csv")
    training = pd.read_csv(SAVED / "training.csv")
    for oob in (False, True):
        found = model.predict(training, at=[3, 9], oob=oob).filter(like="risk")[:12]
        rows = expected[(expected.model == name) & (expected.oob == oob)]
        np.testing.assert_allclose(found, rows.filter(like="risk"), atol=2e-7)
    assert model.summary()["rows"] == len(training)


@pytest.mark.parametrize("name", sorted(path.stem for path in SAVED_2.glob("*.sforest")))
def test_version_2_models_open_whole_and_predict_as_they_did(name):
    model, expected = load(SAVED_2 / f"{name}.sforest"), pd.read_csv(SAVED_2 / "expected.csv")
    training, asked = pd.read_csv(SAVED_2 / "training.csv"), {}
    if name == "dated":
        visits = pd.read_csv(SAVED_2 / "visits.csv")
        asked = {"visits": visits, "as_of": "2020-01-25", "extrapolate": True}
    assert name in set(expected.model)
    for oob, rows in expected[expected.model == name].groupby("oob"):
        found = model.predict(training, at=[3, 9], oob=bool(oob), **asked).filter(like="risk")[:12]
        np.testing.assert_allclose(found, rows.filter(like="risk"), atol=2e-7)
    summary = json.loads((SAVED_2 / "summaries.json").read_text())[name]
    summary.pop("hazard_ratios", None)  # worked out afresh, so their last bits may differ
    assert summary.items() <= json.loads(json.dumps(model.summary())).items()


def test_the_saved_models_have_every_kind_of_part():
    def kinds(entry):
        return {entry["kind"]}.union(*map(kinds, entry["parts"]))

    manifests = [json.loads(zipfile.ZipFile(file).read("manifest.json")) for file in OLD[2]]
    found = set().union(*(kinds(manifest["fitted"]) for manifest in manifests))
    assert found == {"forest", "cox", "boosted", "recalibrated", "replicated", "updated"}


def test_an_old_model_is_saved_in_this_format_with_nothing_lost(path):
    for file in (*OLD[1], *OLD[2]):
        old = load(file)
        old.save(path)
        assert json.loads(zipfile.ZipFile(path).read("manifest.json"))["version"] == VERSION
        np.testing.assert_equal(*(dataclasses.asdict(own.model_) for own in (load(path), old)))


@pytest.mark.parametrize("method", METHODS)
def test_saving_and_loading_changes_nothing(tmp_path, method):
    frame = cohort(300).assign(w=np.linspace(0.1, 3, 300))
    model = SurvivalForest(weights="w", **small(method)).fit(frame)
    model.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert loaded.predict(NEW).equals(model.predict(NEW)) and loaded.summary() == model.summary()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "m.sforest"


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_a_flipped_bit_is_refused_or_changes_nothing(path, place, bit):
    content = bytearray((SAVED / "oblique.sforest").read_bytes())
    content[int(place * len(content))] ^= 1 << bit
    path.write_bytes(content)
    with contextlib.suppress(InputError):
        assert (
            load(path)
            .predict(NEW.assign(site="a"))
            .equals(load(SAVED / "oblique.sforest").predict(NEW.assign(site="a")))
        )


@given(st.floats(0, 1, exclude_max=True))
def test_a_truncated_file_is_refused(path, share):
    content = (SAVED / "cox.sforest").read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError):
        load(path)


@given(
    st.sampled_from(["oblique", "discrete", "cif"]),
    st.sampled_from(Trees._fields),
    st.integers(0, 10**6),
    st.sampled_from([0, 1, 2, 7, 40, 127, 65535, -1]),
)
def test_altered_trees_are_refused_or_give_probabilities(path, name, field, place, value):
    forest = load(SAVED / f"{name}.sforest")
    array = getattr(trees_of(forest), field)
    array[place % len(array)] = np.array(value).astype(array.dtype)
    forest.save(path)
    with contextlib.suppress(InputError):
        risk = load(path).predict(NEW.assign(site="a"), at=[3, 9]).filter(like="risk")
        assert ((risk >= 0) & (risk <= 1)).all(axis=None)


@pytest.mark.parametrize(
    ("field", "value"), [("column", 999), ("step", 999), ("left", 1), ("at_risk", -1)]
)
def test_an_index_out_of_range_is_refused(path, field, value):
    forest = load(SAVED / "oblique.sforest")
    getattr(trees_of(forest), field)[0] = value
    forest.save(path)
    with pytest.raises(InputError, match="inconsistent"):
        load(path)


def test_a_leaf_with_terms_is_refused(path):
    forest = load(SAVED / "oblique.sforest")
    trees = trees_of(forest)
    first_leaf = np.flatnonzero(trees.left == 0)[0]
    trees.term_start[first_leaf] -= 1
    forest.save(path)
    with pytest.raises(InputError, match="terms in a leaf"):
        load(path)


def test_parts_that_do_not_belong_together_are_refused(path):
    forest = load(SAVED / "oblique.sforest")
    other = load(SAVED / "designs.sforest").model_.fitted.learner
    fitted = dataclasses.replace(forest.model_.fitted, learner=other)
    forest.model_ = dataclasses.replace(forest.model_, fitted=fitted)
    forest.save(path)
    with pytest.raises(InputError, match="inconsistent"):
        load(path)


def with_manifest(change):
    old, content = zipfile.ZipFile(SAVED / "oblique.sforest"), io.BytesIO()
    change(manifest := json.loads(old.read("manifest.json")))
    with zipfile.ZipFile(content, "w") as new:
        for name in old.namelist():
            new.writestr(name, json.dumps(manifest) if name == "manifest.json" else old.read(name))
    Path("m.sforest").write_bytes(content.getvalue())


def test_newer_oversized_and_foreign_files_are_explained(refused):
    with_manifest(lambda manifest: manifest.update(version=VERSION + 1))
    refused("inspect m.sforest", f"version {VERSION + 1}", "Upgrade")
    with_manifest(lambda manifest: manifest["arrays"]["trees.left"].update(shape=[10**12]))
    refused("inspect m.sforest", "limit")
    Path("m.sforest").write_text("time,event\n")
    refused("inspect m.sforest", "not a survforest model")
    refused("inspect absent.sforest", "No such file")


def test_adjustments_multiply_the_hazard_in_turn(path):
    forest = load(SAVED / "cox.sforest")
    before, fitted = forest.predict(NEW.assign(site="a"), at=5, type="cumhaz"), forest.model_.fitted
    for factor in (2, 1.5):
        fitted = fitted.adjusted(Adjustment(np.array([0, len(fitted.grid)]), np.log([[factor]])))
    forest.model_ = dataclasses.replace(forest.model_, fitted=fitted)
    forest.save(path)
    after = load(path).predict(NEW.assign(site="a"), at=5, type="cumhaz")
    alive = before.cumhaz_5 < 5  # three times a larger one leaves no survival to take the log of
    assert after.cumhaz_5[alive].tolist() == pytest.approx([*3 * before.cumhaz_5[alive]], abs=1e-5)


def test_drift_limits_on_a_version_1_model_are_refused_before_any_output(sf):
    NEW.assign(site="a").to_csv("new.csv", index=False)
    done = sf(f"predict {SAVED / 'cox.sforest'} new.csv --max-drift 1", status=2)
    assert not done.out and "Fit it again" in done.err


def places(entry, path=()):
    """The path to every value in a manifest."""
    items = entry.items() if isinstance(entry, dict) else enumerate(entry[:2])
    for key, value in items:
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from places(value, (*path, key))


@pytest.mark.parametrize("version", [2, VERSION])
@pytest.mark.parametrize("name", ["oblique", "cox", "designs", "replicated", "updated", "dated"])
def test_a_damaged_part_of_any_kind_is_refused_or_gives_probabilities(sf, name, version):
    source = SAVED_2 / f"{name}.sforest"
    if version == VERSION:
        load(source).save(source := Path("whole.sforest"))
    file, rng = zipfile.ZipFile(source), np.random.default_rng(version)
    members = {member: file.read(member) for member in file.namelist()}
    manifest = json.loads(members["manifest.json"])
    paths, arrays = list(places(manifest)), list(manifest["arrays"])
    NEW.assign(site="a", score=1, joined="2020-01-01").to_csv("new.csv", index=False)
    statuses = set()
    for _ in range(15):
        damaged, contents = json.loads(members["manifest.json"]), dict(members)
        if rng.random() < 0.3:  # one array in the place of another
            one, other = rng.choice(arrays, 2)
            damaged["arrays"][one], contents[one] = damaged["arrays"][other], members[other]
        else:
            *outer, key = paths[rng.integers(len(paths))]
            wrong = [None, -1, 10**9, 0.5, "x", [], {}][rng.integers(7)]
            functools.reduce(operator.getitem, outer, damaged)[key] = wrong
        with zipfile.ZipFile("m.sforest", "w") as new:
            for member, content in (contents | {"manifest.json": json.dumps(damaged)}).items():
                new.writestr(member, content)
        statuses |= {run(["inspect", "m.sforest", "-o", "summary.csv"])}
        if (status := run(["predict", "m.sforest", "new.csv", "--at=3", "-o", "out.csv"])) == 0:
            assert pd.read_csv("out.csv").risk_3.dropna().between(0, 1).all()
        statuses |= {status}
    assert 2 in statuses and statuses <= {0, 2}


def test_an_old_update_may_have_more_steps_than_its_narrow_array_can_count():
    old = {"starts": np.array([0, 40], "u1"), "slope": np.ones(1, "u1"), "shift": 0, "centre": 0}
    assert migration._adjustment("updated", old, 400)["knots"] == [0, 40, 400]
