"""Stata, SAS, SPSS, workbooks, zip files and unusual text give the plain CSV file's model."""

import datetime
import gzip
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from helpers import cohort

from survforest_cli.io.options import Reading
from survforest_cli.io.reading import read_table

FRAME = cohort(120).drop(columns="id")
CLEAN = FRAME.to_csv(index=False)
CODED = FRAME.assign(
    stage=FRAME.stage.map({"I": 1, "II": 2, "III": 3}), smoker=FRAME.smoker.map({"yes": 1, "no": 2})
)
LABELS = {"stage": {1: "I", 2: "II", 3: "III"}, "smoker": {1: "yes", 2: "no"}}
ROWS = [list(FRAME), *FRAME.astype(object).where(FRAME.notna(), None).to_numpy().tolist()]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def text(content):
    return lambda path: Path(path).write_text(content)


def compressed_stata(path):
    FRAME.to_stata(path, write_index=False)
    Path(path).write_bytes(gzip.compress(Path(path).read_bytes()))


WRITERS = {
    "stata": lambda path: pyreadstat.write_dta(CODED, path, variable_value_labels=LABELS),
    "old stata with floats": lambda path: FRAME.astype({"age": "f4", "stage": "category"}).to_stata(
        path, write_index=False
    ),
    "compressed stata": compressed_stata,
    "spss with a missing code": lambda path: pyreadstat.write_sav(
        CODED.fillna(-99), path, variable_value_labels=LABELS, missing_ranges={"noise": [-99]}
    ),
    "sas": lambda path: pyreadstat.write_sas7bdat(FRAME, path),
    "sas transport": lambda path: pyreadstat.write_xport(FRAME, path, file_format_version=5),
    "workbook": lambda path: workbook(path, data=ROWS),
    "workbook with titles and notes": lambda path: workbook(
        path, notes=[["Read me"]], data=[["Cohort 7"], [], *([None, *row] for row in ROWS)]
    ),
    "zip": lambda path: zipped(path, {"a/d.csv": CLEAN, "__MACOSX/a/._d.csv": "x", "README": "x"}),
    "zipped parquet": lambda path: zipped(path, {"d.parquet": FRAME.to_parquet()}),
    "spaces": text(FRAME.to_csv(index=False, sep=" ")),
    "spaces and decimal commas": text(FRAME.to_csv(index=False, sep=" ", decimal=",")),
    "typographic minus": lambda path: Path(path).write_bytes(CLEAN.replace("-", "\u2212").encode()),
    "aligned": text(FRAME.to_string(index=False)),
    "comments as wide as the header": text(
        "#Days,State,Age,Stage,Noise,Smokes\n#1,1,1,1,1,1\n" + CLEAN
    ),
    "a header that starts with #": text("# Cohort 7\n" + FRAME.to_csv(index_label="#")),
}


def scores(sf, model, table):
    return sf(f"predict {model} {table} --at 5").table.risk_5.tolist()


@pytest.mark.parametrize("form", WRITERS)
def test_a_format_gives_the_csv_files_model_and_scores(sf, form):
    Path("d.csv").write_text(CLEAN)
    WRITERS[form]("v")
    for name in ("d.csv", "v"):
        sf(f"fit {name} --trees 5 --no-tune")
    expected = scores(sf, "d.sforest", "d.csv")
    assert scores(sf, "v.sforest", "d.csv") == scores(sf, "d.sforest", "v") == expected


def test_the_order_of_the_columns_does_not_change_the_model(sf):
    frame = FRAME.rename(columns={"age": "x10", "noise": "x2", "stage": "Stage"})
    frame.to_csv("a.csv", index=False)
    frame.iloc[:, ::-1].to_csv("b.csv", index=False)
    for name in "ab":
        features = sf(f"fit {name}.csv --trees 5 --no-tune --json").json["features"]
    assert Path("a.sforest").read_bytes() == Path("b.sforest").read_bytes()
    assert [feature["name"] for feature in features] == ["smoker", "Stage", "x2", "x10"]


def test_a_number_with_a_labelled_code_stays_a_number(sf):
    frame = CODED.assign(age=CODED.age.mask(CODED.index < 9, 999))
    labels = LABELS | {"age": {999: "unknown"}}
    pyreadstat.write_dta(frame, "d.dta", variable_value_labels=labels)
    assert "999 = unknown" in sf("fit d.dta --trees 5 --no-tune").err
    done = sf("fit d.dta --trees 5 --no-tune --na 999 --json")
    age = next(feature for feature in done.json["features"] if feature["name"] == "age")
    assert (age["type"], age["missing"]) == ("number", 9) and "unknown" not in done.err
    pyreadstat.write_dta(frame[:1], "one.dta", variable_value_labels=labels)
    assert sf("predict d.sforest one.dta --keep stage").table.stage[0] == FRAME.stage[0]


def test_statas_extended_missing_values_are_missing(tmp_path):
    frame = pd.DataFrame({"x": [1.5, "a", np.nan]})
    pyreadstat.write_dta(frame, tmp_path / "d", missing_user_values={"x": ["a"]})
    assert read_table(str(tmp_path / "d"), Reading(), 1).column("x").to_pylist() == [
        1.5,
        None,
        None,
    ]


DAY, NOON = datetime.date(2020, 4, 1), datetime.datetime(2020, 4, 1, 12)
DAYS = (DAY - datetime.date(1960, 1, 1)).days


@pytest.mark.parametrize(
    ("write", "display", "number", "expected"),
    [
        (pyreadstat.write_dta, "%td", DAYS, DAY),
        (pyreadstat.write_dta, "%tdDD/NN/CCYY", DAYS, DAY),
        (pyreadstat.write_dta, "%tcHH:MM_DDmonCCYY", (DAYS + 0.5) * 86_400_000, NOON),
        (pyreadstat.write_dta, "%tq", 241, DAY),
        (pyreadstat.write_xport, "DATE9.", DAYS, DAY),
        (pyreadstat.write_xport, "MONYY7.", DAYS, DAY),
        (pyreadstat.write_xport, "DATEAMPM22.", (DAYS + 0.5) * 86_400, NOON),
        (pyreadstat.write_sav, "EDATE10", (DAY - datetime.date(1582, 10, 14)).days * 86_400, DAY),
        (pyreadstat.write_sav, "MOYR8", (DAY - datetime.date(1582, 10, 14)).days * 86_400, DAY),
    ],
)
def test_a_date_is_a_date_however_it_is_displayed(tmp_path, write, display, number, expected):
    frame = pd.DataFrame({"seen": [number, np.nan], "x": 1.0})
    write(frame, tmp_path / "d", variable_format={"seen": display})
    table = read_table(str(tmp_path / "d"), Reading(), 1)
    assert table.column("seen").to_pylist() == [expected, None]


def test_a_sheets_dates_merged_cells_and_row_numbers(tmp_path):
    rows = [["Title"], [], ["day", "at", "site", "id"], [DAY, NOON, "a", 7], ["NA", DAY, None, 8]]
    book = workbook(tmp_path / "d", data=rows)
    book["data"].merge_cells("C4:C5")
    book.save(tmp_path / "d")
    table = read_table(str(tmp_path / "d"), Reading(), 1)
    assert table.rows.tolist() == [4, 5]
    assert table.cells.to_pydict() == {
        "day": [DAY, None],
        "at": [NOON, NOON.replace(hour=0)],
        "site": ["a", "a"],
        "id": ["7", "8"],
    }


def test_one_of_several_sheets_must_be_chosen(sf, refused):
    workbook("d.xlsx", train=ROWS, test=ROWS[:61])
    refused("fit d.xlsx", "'train', 'test'", "--sheet")
    refused("fit d.xlsx --sheet other", "no sheet 'other'", "'train'")
    for sheet in ("TEST", 3):  # the first is empty
        assert sf(f"fit d.xlsx --sheet {sheet} --trees 5 --no-tune --json").json["rows"] == 60


def test_a_formulas_error_is_not_a_missing_value(refused):
    workbook("d.xlsx", data=[*ROWS, [5, 1, "#DIV/0!", "I", 0, "no"]])
    refused("fit d.xlsx", "row 122", "'age'", "#DIV/0!")


@pytest.mark.parametrize("form", ["stata", "spss with a missing code", "sas", "workbook", "zip"])
def test_a_file_that_is_cut_short_is_refused(refused, form):
    WRITERS[form]("v")
    content = Path("v").read_bytes()
    Path("v").write_bytes(content[: len(content) // 2])
    refused("fit v", "not a readable")


def test_numbers_with_a_trailing_minus_are_not_a_category(refused):
    noise = [f"{abs(x)}-" if x < 0 else x for x in FRAME.noise - 0.5]
    FRAME.assign(noise=noise).to_csv("d.csv", index=False)
    refused("fit d.csv", "'noise'", "not a number")


def test_a_zip_of_two_tables_is_refused(refused):
    zipped("d.zip", {"a.csv": CLEAN, "b.csv": CLEAN})
    refused("fit d.zip", "'a.csv', 'b.csv'", "Unzip")


@pytest.mark.parametrize(
    ("form", "library", "reader"),
    [("stata", "pyreadstat", "statistical"), ("workbook", "python_calamine", "workbooks")],
)
def test_without_the_extra_the_message_names_it(refused, monkeypatch, form, library, reader):
    WRITERS[form]("v")
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"survforest_cli.io.{reader}", raising=False)
    refused("fit v", "survforest[formats]")


@pytest.mark.parametrize("separator", [",", " "])
def test_a_file_with_no_header_is_told_to_add_one(refused, separator):
    FRAME.to_csv("d.csv", index=False, header=False, sep=separator, na_rep="NA")
    refused("fit d.csv", "no header", "names the columns")


@pytest.mark.parametrize("names", [range(3), [7157, 672, 1956]])
def test_numbers_may_be_names(tmp_path, names):
    pd.DataFrame(np.eye(3) * 5, columns=names).to_csv(tmp_path / "d", index=False)
    assert read_table(str(tmp_path / "d"), Reading(), 1).header.names == tuple(map(str, names))


def test_a_model_of_value_labels_knows_their_codes_in_a_csv(sf):
    frame = cohort(200).assign(stage=lambda d: d.stage.str.len())
    labels = {"stage": {1: "early", 2: "middle", 3: "late"}}
    frame.to_stata("d.dta", write_index=False, value_labels=labels)
    frame.to_csv("d.csv", index=False)
    sf("fit d.dta --trees 10")
    assert (
        sf("predict d.sforest d.csv")
        .table.filter(like="risk")
        .equals(sf("predict d.sforest d.dta").table.filter(like="risk"))
    )
