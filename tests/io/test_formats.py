"""Stata, SAS, SPSS, workbooks, zip files and unusual text give the plain CSV file's model."""

import datetime
import gzip
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from helpers import cohort

from survforest_cli import InputError
from survforest_cli.io import dates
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


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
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
    "lzma": lambda path: zipped(path, {"d.csv": CLEAN}, zipfile.ZIP_LZMA),
    "parquet": FRAME.to_parquet,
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
        (pyreadstat.write_dta, "%tw", 60 * 52 + 13, DAY),
        (pyreadstat.write_dta, "%tw", -1, datetime.date(1959, 12, 24)),
        (pyreadstat.write_xport, "DTDATE9.", (DAYS + 0.5) * 86_400, NOON),
        (pyreadstat.write_xport, "TIME8.", 43_200, NOON.time()),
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


def test_a_date_format_on_a_number_that_is_no_date_leaves_the_number(tmp_path):
    pyreadstat.write_xport(
        pd.DataFrame({"x": [2e9]}), tmp_path / "d", variable_format={"x": "DATE9."}
    )
    assert read_table(str(tmp_path / "d"), Reading(), 1).column("x").to_pylist() == [2e9]


def test_parquets_old_timestamps_reach_the_year_9999(tmp_path):
    never = [NOON, datetime.datetime(9999, 12, 31)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"left": never}), tmp_path / "d", **options)
    assert read_table(str(tmp_path / "d"), Reading(), 1).column("left").to_pylist() == never


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_that_is_cut_short_is_refused(refused, version):
    pyreadstat.write_xport(FRAME, "whole", file_format_version=version)
    content = Path("whole").read_bytes()
    first, width = content.index(b"HEADER RECORD*******OBS") + 80, 4 * 8 + 2 * 3
    # Inside a card; between cards; between rows; and between both, which only a count can show
    ends = [len(content) - 201, len(content) - 160, first + 7 * width]
    for end in ends + [first + 80 * width] * (version == 8):
        Path("v").write_bytes(content[:end])
        refused("fit v", "v is not a readable", "ends early")


@pytest.mark.parametrize("form", ["stata", "workbook", "lzma", "parquet"])
def test_a_flipped_byte_never_gives_an_unexplained_failure(sf, form):
    WRITERS[form]("whole")
    content, refusals = Path("whole").read_bytes(), 0
    for at in np.random.default_rng(0).integers(4, min(len(content), 3000), 60):
        Path("v").write_bytes(content[:at] + bytes([content[at] ^ 255]) + content[at + 1 :])
        try:
            read_table("v", Reading(), 1)
        except InputError as error:
            refusals += 1
            assert str(error).startswith("v")
    assert refusals


@pytest.mark.parametrize(("mark", "offset"), [(b"EVENT", 0), (b"AGE", -20)])
def test_a_damaged_spss_file_is_refused_even_if_it_crashes_its_reader(sf, mark, offset):
    WRITERS["spss with a missing code"]("v")
    content = bytearray(Path("v").read_bytes())
    content[content.index(mark) + offset] ^= 255
    Path("v").write_bytes(content)
    assert sf("fit v", status=2).err.startswith("error: v ")


@pytest.mark.parametrize("cells", [["ZZ100000"], ["J130"], ["XFD1048576"], ["A900000", "XFD3"]])
def test_a_stray_cell_is_named(refused, cells):
    book = workbook("d.xlsx", data=ROWS, clean=ROWS)
    for cell in [*cells, "J129", "K129"]:
        book["data"][cell] = "x"
    book["clean"]["ZZ100000"].number_format = "0.00"  # a style alone is no stray
    book.save("d.xlsx")
    refused("fit d.xlsx --sheet data", "d.xlsx", *cells)
    assert len(read_table("d.xlsx", Reading(sheet="clean"), 1)) == len(FRAME)


def test_a_workbook_may_count_days_from_1904(tmp_path):
    book = workbook(tmp_path / "d", data=[["shown", "serial"], [DAY, 42_460]])
    book.epoch = openpyxl.utils.datetime.CALENDAR_MAC_1904
    book.save(tmp_path / "d")
    table = read_table(str(tmp_path / "d"), Reading(), 1)
    assert table.column("shown").to_pylist() == [DAY]
    assert dates.iso(dates.read_days(table, "serial", "excel")[0]) == str(DAY)


@pytest.mark.parametrize("form", ["csv", "parquet", "workbook"])
def test_a_duplicate_name_matters_only_if_its_column_is_used(sf, refused, form):
    frame = pd.concat([FRAME.age.rename("note"), FRAME, FRAME.stage.rename("note")], axis=1)
    if form == "csv":
        frame.to_csv("v", index=False)
    elif form == "parquet":
        pq.write_table(pa.table([own for _, own in frame.items()], list(frame)), "v")
    else:
        workbook("v", data=[list(frame), *([1, *row, "x"] for row in ROWS[1:])])
    Path("d.csv").write_text(CLEAN)
    sf("fit d.csv --method cox")
    for line in ("--exclude note", "--features age,stage,noise,smoker"):
        sf(f"fit v --method cox {line}")
        assert scores(sf, "v.sforest", "v") == scores(sf, "d.sforest", "d.csv")
    for line in ("fit v", "predict d.sforest v --keep note"):
        refused(line, "duplicate column 'note'")


def test_a_folder_of_csv_files_is_one_table(sf, refused):
    Path("d.csv").write_text(CLEAN)
    Path("parts").mkdir()
    Path("parts/0.csv").touch()
    FRAME[:50].to_csv("parts/2.csv", index=False)
    FRAME[50:].iloc[:, ::-1].rename(columns=str.upper).to_csv("parts/10.csv.gz", index=False)
    for name in ("d.csv", "parts"):
        sf(f"fit {name} --method cox")
    assert scores(sf, "parts.sforest", "parts") == scores(sf, "d.sforest", "d.csv")
    FRAME[:3].assign(age=[1, "x", 3]).to_csv("parts/3.csv", index=False)
    for command in ("fit", "predict d.sforest"):
        refused(f"{command} parts", "3.csv, row 3, column 'age'")
    FRAME[:3].drop(columns="age").to_csv("parts/3.csv", index=False)
    refused("fit parts", "3.csv has no column 'age'")
