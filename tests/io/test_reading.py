"""Files as people save them give the clean file's result, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import re
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import cohort, fit, noise
from hypothesis import given
from hypothesis import strategies as st

from survforest_cli import InputError
from survforest_cli.features.values import Feature, read_values
from survforest_cli.io import cells
from survforest_cli.io.csv import open_csv
from survforest_cli.io.options import Reading
from survforest_cli.io.table import Request, concatenate, from_arrow
from survforest_cli.predict.batches import TableScorer

FRAME = cohort(400)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


def saved(**keywords):
    return FRAME.to_csv(index=False, **keywords)


VARIANTS = {
    "semicolon": saved(sep=";"),
    "tab": saved(sep="\t"),
    "pipe": saved(sep="|"),
    "decimal commas": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": saved(lineterminator="\r\n"),
    "cr": saved(lineterminator="\r"),
    "no last newline": CLEAN[:-1],
    "titles": "Cohort 7, exported today\n\n" + CLEAN,
    "padded titles": "Cohort 7,,,,,,\nBy:,the registry,,,,,\n,,,,,,\n" + CLEAN,
    "title and decimal commas": "Cohort, 2024\n" + saved(sep=";", decimal=","),
    "empty rows": HEADER + "\n\n" + BODY.replace("\n", "\n,,,,,,\n \n", 3) + "\n,,,,,,\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces round quotes": saved(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "row names": FRAME.to_csv(),
    "row names with no corner": FRAME.to_csv(index_label=False),
    "quoted newlines": FRAME.assign(note=[f'line\n"{n}",x' for n in range(400)]).to_csv(
        index=False
    ),
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": pa.Codec("zstd").compress(CLEAN.encode(), asbytes=True),
} | {f"missing as {word}": saved(na_rep=word) for word in ("NA", "N/A", ".", "NULL", "nan", "#N/A")}


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def scores(sf, model, table, line=""):
    return sf(f"predict {model} {table} --at 5 {line}").table.risk_5.tolist()


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_model_and_scores(sf, data, variant):
    write("v.csv", VARIANTS[variant])
    sf("fit v.csv --id id --trees 40 --no-tune")
    expected = scores(sf, "m.sforest", "train.csv")
    assert scores(sf, "v.sforest", "train.csv") == expected
    assert scores(sf, "m.sforest", "v.csv") == expected


def test_letter_case_may_differ_between_fit_and_predict(sf, data):
    write("v.csv", CLEAN.swapcase())
    assert scores(sf, "m.sforest", "v.csv") == scores(sf, "m.sforest", "train.csv")


def test_options_settle_what_cannot_be_found(sf, data):
    text = "Größe\n" * 150 + FRAME.fillna(-99).to_csv(index=False, sep=":")
    write("v.csv", text.encode("utf-16"))
    line = "--encoding utf-16 --delimiter : --skip-rows 150 --na -99"
    assert scores(sf, "m.sforest", "v.csv", line) == scores(sf, "m.sforest", "train.csv")


def edited(row, old, new):
    lines = CLEAN.splitlines(keepends=True)
    lines[row - 1] = re.sub(old, new, lines[row - 1], count=1)
    return "".join(lines)


AMBIGUOUS = {
    "encoding": (edited(300, "I", "Ï").encode("latin-1"), "row 300", "--encoding"),
    "utf-16": (CLEAN.encode("utf-16"), "row 1", "--encoding"),
    "thousands": (FRAME.assign(age="1,234").to_csv(index=False), "row 2", "'age'", "--decimal"),
    "duplicate": (FRAME[[*FRAME, "age"]].to_csv(index=False), "duplicate", "'age'"),
    "long row": (edited(250, "$", ",x"), "row 250", "8 cells"),
    "short row": (edited(3, ",I+,", ","), "row 3", "6 cells"),
    "unclosed quote": (edited(200, ",I", ',"I'), "row 200", "quote"),
    "two unclosed quotes": (edited(200, ",I", ',"I') + '1,2,1,3,"I,4,no\n', "row 200", "quote"),
    "totals": (CLEAN + "Total,3000,200,24000,,1,\n", "row 402", "totals"),
    "units": (HEADER + "\n,days,,years,,,\n" + BODY, "row 2", "units"),
    "infinite": (edited(9, r"\d\d\.\d", "-Inf"), "row 9", "'age'", "infinite"),
    "spreadsheet": (b"PK\x03\x04" + bytes(50), "spreadsheet", "CSV"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:900], "cut short"),
    "cut parquet": (FRAME.to_parquet()[:900], "Parquet"),
    "empty": ("\n\n", "empty"),
}


@pytest.mark.parametrize("command", ["fit", "predict m.sforest"])
@pytest.mark.parametrize("case", AMBIGUOUS)
def test_ambiguous_input_is_refused_with_its_cause(data, refused, case, command):
    content, *words = AMBIGUOUS[case]
    write("v.csv", content)
    write("out", "old")
    refused(f"{command} v.csv -o out", "v.csv", *words)
    assert Path("out").read_text() == "old" and not list(Path().glob(".*"))


def test_a_units_row_of_dashes_is_named_as_one(refused):
    write("v.csv", HEADER + "\n-,-,-,years,-,-,-\n" + BODY)
    refused("fit v.csv", "row 2", "units")


def test_thousands_are_read_once_their_meaning_is_certain(sf):
    frame = FRAME.assign(age=FRAME.age * 100)
    for text, line in (("{:,.1f}", ""), ("{:,.0f}", "--decimal .")):
        frame.assign(age=frame.age.map(text.format)).to_csv("v.csv", index=False)
        assert sf(f"fit v.csv --trees 2 --json {line}").json["features"][0]["max"] == round(
            frame.age.max()
        )


def test_numbers_with_units_are_not_a_category(sf, refused):
    FRAME.assign(age=FRAME.age.map("{}%".format)).to_csv("v.csv", index=False)
    refused("fit v.csv", "'age'", "not a number")


def test_a_type_that_changes_late(sf, data, refused):
    rows = "x,60,I,,no\n" * 100_000
    write("v.csv", f"id,age,stage,noise,smoker\n{rows}007,60.5,II,0.25,1\n")
    assert sf("predict m.sforest v.csv").out.splitlines()[-1].startswith("007,")
    write("v.csv", f"id,age,stage,noise,smoker\n{rows}007,old,II,0.25,yes\n")
    refused("predict m.sforest v.csv -o out.csv", "row 100002", "'old'")


def test_parquet_types_and_folders(sf, data):
    table = pa.table(
        {
            **{name: pa.array(FRAME[name], from_pandas=True) for name in FRAME},
            "age": pa.array([Decimal(str(age)) for age in FRAME.age]),
            "stage": pa.array(FRAME.stage.tolist()).dictionary_encode(),
            "smoker": pa.array(FRAME.smoker == "yes"),
            "seen": pa.array(pd.date_range("2020", periods=400)),
            "nothing": pa.nulls(400),
            "tags": pa.array([[1]] * 400),
        }
    )
    Path("parts").mkdir()
    write("parts/_SUCCESS", "")
    for number in (0, 1):
        pq.write_table(table[200 * number : 200 * number + 200], f"parts/{number}.parquet")
    summary = sf("fit parts --id id --trees 40 --no-tune --json").json
    assert [item["reason"] for item in summary["left_out"]][:2] == ["dates", "empty"]
    assert scores(sf, "parts.sforest", "parts") == scores(sf, "m.sforest", "train.csv")


def test_folders_named_for_a_value_add_its_column(sf, data):
    FRAME.to_parquet("parts", partition_cols=["stage"], index=False)
    assert sorted(scores(sf, "m.sforest", "parts")) == sorted(scores(sf, "m.sforest", "train.csv"))


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%d%b%Y", "%Y-%m-%d %H:%M"])
def test_dates_are_never_a_category_or_a_time(sf, refused, form):
    dates = pd.date_range("2020", periods=40).repeat(10).strftime(form)
    FRAME.assign(seen=dates).to_csv("v.csv", index=False)
    assert {"name": "seen", "reason": "dates"} in sf("fit v.csv --trees 2 --json").json["left_out"]
    for option in ("--time", "--entry", "--features"):
        refused(f"fit v.csv {option} seen", "date", "days")


def test_limits_are_refused(data, refused):
    write("v.csv", ",".join(f"c{number}" for number in range(100_001)) + "\n")
    refused("fit v.csv", "limit of 100,000")
    refused(
        f"predict m.sforest test.csv --at {','.join(str(n / 1000) for n in range(2001))}",
        "limit of 2,000",
    )


def read(text, rows, **reading):
    source = open_csv(io.StringIO(text), "text", Reading(**reading))
    return concatenate([piece() for piece in source.pieces(Request(source.header.names, rows))])


CELLS = st.text('ab1 ,;"\né', max_size=6).map(lambda text: f"x{text}x")


@given(
    st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=9),
    st.sampled_from(",;\t|"),
    st.integers(1, 50),
)
def test_whatever_csv_writes_is_read_back(rows, delimiter, piece_rows):
    rows, text = rows * 30, io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([("a", "b", "c"), *rows])
    table = read(text.getvalue(), piece_rows)
    assert [tuple(row.values()) for row in table.cells.to_pylist()] == rows
    assert table.rows[-1] == text.getvalue().count("\n") - "".join(rows[-1]).count("\n")


@given(st.text('x1,"\n ', max_size=40))
def test_any_text_is_read_in_full_or_refused(body):
    try:
        table = read(f"a,b\n{body}", 2, delimiter=",", skip_rows=0)
    except InputError:
        return
    assert "".join(str(cell) for row in table.cells.to_pylist() for cell in row.values()).count(
        "x"
    ) == body.count("x")


@given(st.lists(st.text('x1," \n', max_size=5), min_size=2, max_size=12))
def test_cells_are_split_as_the_csv_module_splits_them_or_refused(parts):
    text = ",".join(parts) + "\n"
    rows = [
        [cell.strip() for cell in row]
        for row in csv.reader(io.StringIO(text), skipinitialspace=True)
    ]
    header = ",".join(f"c{place}" for place in range(max(map(len, rows)))) or "c"
    try:
        table = read(f"{header}\n{text}", 2, delimiter=",", skip_rows=0)
    except InputError:
        return
    found = [[(cell or "").strip() for cell in row.values()] for row in table.cells.to_pylist()]
    assert list(filter(any, found)) == list(filter(any, rows))


DECIMALS = st.from_regex(r"-?([0-9]{1,18}\.?|[0-9]{0,9}\.[0-9]{1,40})(e-?[0-9])?", fullmatch=True)


@given(st.lists(DECIMALS | st.sampled_from(["", "NA", "-", "."]), min_size=1), st.integers(1, 9))
def test_numbers_are_read_to_the_last_bit(texts, piece_rows):
    texts = texts * 110  # more than the first lines, so that there are several blocks
    text = "a,b\n" + "".join(f"x,{cell}\n" for cell in texts)
    table = read(text, piece_rows * 40, delimiter=",", skip_rows=0).take(slice(1, None))
    expected = [np.nan if cell in ("", "NA", "-", ".") else float(cell) for cell in texts[1:]]
    assert list(map(repr, cells.numbers(table, "b").tolist())) == list(map(repr, expected))


@pytest.mark.parametrize("rows", [[], [1], [0, 2, 299], [299, 0, 0]])
def test_rows_are_taken_from_any_block_in_any_order(rows):
    lines = [f"x,{'' if n == 1 else n}" for n in range(300)]
    table = read("\n".join(["a,b", *lines]), 50).take(np.array(rows, int))
    assert table.column("b").to_pylist() == [None if n == 1 else str(n) for n in rows]
    values, _ = read_values(table, [Feature("b", "number", 0)])
    np.testing.assert_array_equal(values[0], [np.nan if n == 1 else n for n in rows])


def test_a_float32_is_the_decimal_that_it_stands_for():
    rng = np.random.default_rng(0)
    long = rng.normal(size=20_000) * 10.0 ** rng.integers(-12, 20, 20_000)
    stored = np.r_[0.3, 0, np.nan, 999.9, np.arange(5000) / 100, long].astype("f4")
    found = cells.numbers(from_arrow(pa.table({"x": stored}), "table"), "x")
    np.testing.assert_array_equal(found, [float(str(number)) for number in stored])


def test_a_float32_time_falls_on_its_horizon(sf):
    frame = FRAME.assign(time=FRAME.time / 10, age=FRAME.age / 100).round(3)
    frame.to_csv("a.csv", index=False)
    frame.astype({"time": "f4", "age": "f4"}).to_parquet("b.parquet")
    found = []
    for name in ("a.csv", "b.parquet"):
        sf(f"fit {name} --id id --method cox -o m.sforest")
        found.append(sf(f"predict m.sforest {name} --at 0.3").out)
    assert found[0] == found[1]


def test_a_duration_is_not_read_as_its_ticks(refused):
    FRAME.assign(time=pd.to_timedelta(FRAME.time, "D")).to_parquet("v.parquet")
    refused("fit v.parquet", "duration", "days")


def wide_table():
    """Enough columns to be read in stacks, with every kind of odd one among them."""
    frame = noise(60, 1200).round(3)
    odd = {"x3": frame.x3.mask(frame.x3 > 1), "x9": 1, "x40": np.nan, "x41": frame.time * 7}
    odd |= {"x700": np.where(frame.x700 > 0, "yes", "no"), "x701": np.arange(60)}
    return frame.assign(**odd, x1100=np.where(frame.x1100 > 0, "a", "b"), x5=(frame.x5 > 0) * 1)


@pytest.mark.parametrize("name", ["wide.csv", "wide.parquet"])
def test_columns_read_in_stacks_equal_those_read_one_by_one(sf, monkeypatch, name):
    wide_table().to_csv("wide.csv", index=False, na_rep="NA")
    wide_table().to_parquet("wide.parquet")

    def results():
        summary = sf(f"fit {name} --trees 5 --no-tune --json").json
        scored = sf(f"predict wide.sforest {name}")
        return summary, scored.out, scored.err

    stacked = results()
    monkeypatch.setattr(cells, "STACKED_CELLS", 0)
    assert results() == stacked
    assert [item["name"] for item in stacked[0]["left_out"]] == ["x9", "x40", "x41", "x701"]


@pytest.mark.parametrize(("cell", "cause"), [("inf", "infinite"), ("1.2.3", "not a number")])
def test_a_bad_cell_in_a_wide_table_is_named(sf, refused, cell, cause):
    frame = wide_table().astype({"x77": str})
    frame.to_csv("wide.csv", index=False)
    frame.loc[8, "x77"] = cell
    frame.to_csv("bad.csv", index=False)
    sf("fit wide.csv --trees 5 --no-tune")
    refused("fit bad.csv", "row 10", "'x77'", cause)
    refused("predict wide.sforest bad.csv", "row 10", "'x77'", cause)


def test_rarer_parquet_types_are_read(sf):
    keys, exact = [uuid.UUID(int=n) for n in range(400)], pa.decimal128(38, 10)
    columns = {
        name: pa.array([Decimal(str(v)) for v in FRAME[name]], exact)
        for name in ("time", "event", "age")
    }
    columns["id"] = pa.array([key.bytes for key in keys], pa.uuid())
    columns["stage"] = pa.array(FRAME.stage.tolist(), pa.string_view())
    pq.write_table(pa.table(columns), "d.parquet")
    sf("fit d.parquet --id id --trees 30 -o typed.sforest")
    fit(sf, FRAME[["time", "event", "age", "stage"]].assign(id=keys), "--id id")
    for line in ("predict --long --keep stage", "pdp --feature stage"):
        assert sf(f"{line} typed.sforest d.parquet").out == sf(f"{line} d.sforest d.csv").out


def test_a_file_that_grows_while_it_is_scored_is_an_error(sf, data, refused, monkeypatch):
    cohort(40_000).to_csv("many.csv", index=False)
    score = TableScorer.score

    def score_and_append(*arguments):
        monkeypatch.setattr(TableScorer, "score", score)
        with Path("many.csv").open("a") as file:
            file.write("9,1,1,60,I,0,no\n")
        return score(*arguments)

    monkeypatch.setattr(TableScorer, "score", score_and_append)
    Path("out.csv").write_text("old")
    refused("predict m.sforest many.csv -o out.csv", "changed while")
    assert Path("out.csv").read_text() == "old"


def test_ditto_marks_do_not_swallow_the_rows_between_them():
    rows = ["a,b,c,d", "1,x,2,3", '4,",5,6', "7,y,8,9", '1,",2,3']
    with pytest.raises(InputError, match="row 3: a lone quote"):
        read("\n".join(rows), 50)
    assert read('a,b,c,d\n1,x,2,3\n4,"\nhello, there",5,6\n', 50).rows.tolist() == [2, 3]


def test_other_packing_and_spaced_thousands_are_named(refused):
    text = FRAME.to_csv(index=False).encode()
    for name, packed in (("xz", lzma.compress(text)), ("bzip2", bz2.compress(text))):
        Path("d.csv").write_bytes(packed)
        refused("fit d.csv", f"{name} -dc")
    FRAME.assign(time=["1\N{NO-BREAK SPACE}200,5", *FRAME.time[1:]]).to_csv("d.csv", sep=";")
    refused("fit d.csv", "spaces between their thousands")


def test_events_as_numpy_saves_them_are_0_and_1(sf):
    numbers = FRAME[["time", "event", "age"]].dropna()
    np.savetxt("d.csv", numbers, delimiter=",", header="time,event,age", comments="")
    assert sf("fit d.csv --method cox --json").json["events"] == numbers.event.sum()


@pytest.mark.parametrize("line", ["some text", "a; b; c", "1,2,3,4"])
@pytest.mark.parametrize("start", ["", "\n"])
def test_a_quoted_cell_may_have_many_lines(line, start):
    cell = start + "\n".join([line] * 300)
    table = read(f'a,b,c,d\n1,2,3,"{cell}"\n4,5,6,x\n', 50)
    assert table.column("d").to_pylist() == [cell, "x"]
    assert table.rows.tolist() == [2, 302 + len(start)]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_inches_are_not_quotes(count):
    table = read("a,size,c\n" + '1,6 ",2\n' * count + "\n3,x,4\n", 50)
    assert table.column("size").to_pylist() == ['6 "'] * count + ["x"]
    assert table.rows[-1] == count + 3
