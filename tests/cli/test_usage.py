"""What a script gives by mistake is refused, and yesterday's output is kept."""

from pathlib import Path

import pytest
from helpers import FRAME

from survforest_cli import InputError, SurvivalForest
from survforest_cli.cli.app import COMMANDS, command_line


def usage(command):
    """The command with made-up arguments, and its options that take a value."""
    parameters = command_line([command]).commands[command].params
    arguments = ["x" for p in parameters if p.param_type_name == "argument"]
    options = [p for p in parameters if p.param_type_name == "option" and not p.is_flag]
    return [command, *arguments], options


@pytest.mark.parametrize("command", COMMANDS)
def test_no_option_may_be_empty_or_have_two_values(command):
    line, options = usage(command)
    program = command_line(line)
    for option in options:
        name = option.opts[0]
        with pytest.raises(InputError, match=f"{name} is empty"):
            program.main([*line, name, ""], standalone_mode=False)
        if not option.multiple:
            with pytest.raises(InputError, match=f"{name} is given more than once"):
                program.main([*line, name, "1", f"{name}=2"], standalone_mode=False)


def test_other_forms_of_the_same_slips(sf, refused):
    refused("fit d.csv --tune --no-tune", "--tune is given more than once")
    refused("fit d.csv -o a --output b", "--output is given more than once")
    refused("fit d.csv --exclude a --exclude ,", "--exclude is empty")
    assert "DATA is empty" in sf("fit", "", status=2).err
    assert "--as-of is empty" in sf("fit d.csv --as-of", " ", status=2).err
    with pytest.raises(InputError, match="as_of is empty"):
        SurvivalForest(as_of="").fit(FRAME)


def test_lists_and_switches_may_repeat_and_a_space_may_be_the_delimiter(sf):
    FRAME.to_csv("d.csv", sep=" ", index=False)
    done = sf("fit d.csv --method cox -q -q --exclude id --exclude age --json --delimiter", " ")
    assert [feature["name"] for feature in done.json["features"]] == ["noise", "smoker", "stage"]


@pytest.mark.parametrize("check", ["--strict", "--max-drift 0.25"])
def test_a_table_with_no_rows_fails_a_check(sf, data, refused, check):
    data[:0].to_csv("none.csv", index=False)
    data[:0].to_parquet("none.parquet")
    Path("out.csv").write_text("old")
    for name in ("none.csv", "none.parquet"):
        refused(f"predict m.sforest {name} -o out.csv {check}", "no rows")
        assert sf(f"predict m.sforest {name} --at 5").out == "id,risk_5\n"
    assert Path("out.csv").read_text() == "old"


@pytest.mark.parametrize("command", ["fit --method cox -o x", "evaluate m.sforest"])
def test_a_packed_table_may_be_piped_in(sf, data, monkeypatch, command):
    """Unpacking closes standard input, which later checks on the outputs must not touch."""
    data.to_csv("d.csv.gz", index=False)
    with Path("d.csv.gz").open() as packed:
        monkeypatch.setattr("sys.stdin", packed)
        assert "harrell_c" in sf(f"{command} -").out
