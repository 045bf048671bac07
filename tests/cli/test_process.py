"""survforest as a process: pipes, signals, outputs and unfriendly machines."""

import os
import pty
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import COMMAND, cohort, shell

from survforest_cli.cli import job
from survforest_cli.present import terminal

PREDICT = "predict m.sforest test.csv --at 5 -q"


def start(line, **keywords):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*COMMAND, *line.split()], **pipes | keywords)


def hidden_files():
    return list(Path().glob(".*"))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_standard_input(sf, data, kind):
    content = data.to_csv(index=False).encode() if kind == "csv" else data.to_parquet()
    done = shell("predict m.sforest -q", input=content)
    assert (done.stdout.decode(), done.stderr) == (sf("predict m.sforest train.csv").out, b"")


def test_predictions_can_be_piped_to_evaluate(data):
    scored = shell(f"{PREDICT} --keep time,event").stdout
    assert b"scored,harrell_c" in shell("evaluate -", input=scored).stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_waiting_on_a_pipe_leaves_the_old_file(data, number):
    Path("out.parquet").write_text("old")
    with start("predict m.sforest - -o out.parquet") as process:
        process.stdin.write(data.to_csv(index=False).encode())
        process.stdin.flush()
        deadline = time.monotonic() + 60
        while not hidden_files() and time.monotonic() < deadline:
            time.sleep(0.02)
        assert hidden_files()
        process.send_signal(number)
        status, errors = process.wait(20), process.stderr.read()
    assert Path("out.parquet").read_text() == "old" and errors == b""
    assert number == signal.SIGKILL or (status, hidden_files()) == (128 + number, [])


def test_a_reader_that_leaves_ends_the_run_quietly(data):
    cohort(50_000).to_csv("many.csv", index=False)
    with start("predict m.sforest many.csv") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, b"")


def test_a_full_disk_leaves_the_old_file(data):
    Path("out.csv").write_text("old")
    done = shell(
        f"{PREDICT} -o out.csv",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
    )
    assert done.returncode == 1 and b"too large: out.csv" in done.stderr
    assert Path("out.csv").read_text() == "old" and not hidden_files()


def test_special_targets(sf, data):
    expected = sf(PREDICT).out
    Path("link.csv").symlink_to("real.csv")
    sf(f"{PREDICT} -o link.csv")
    assert Path("link.csv").is_symlink() and Path("real.csv").read_text() == expected
    os.mkfifo("fifo")
    with start(f"{PREDICT} -o fifo"):
        assert Path("fifo").read_text() == expected
    Path("log").write_text("before\n")
    with Path("log").open("a") as log:
        shell(f"{PREDICT} -o /dev/stdout", capture_output=False, stdout=log)
    assert Path("log").read_text() == "before\n" + expected


def test_outputs_have_ordinary_permissions_or_keep_their_own(data):
    shell(f"{PREDICT} -o out.csv", umask=0o022)
    assert Path("out.csv").stat().st_mode & 0o777 == 0o644
    Path("out.csv").chmod(0o600)
    shell(f"{PREDICT} -o out.csv", umask=0o022)
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600


def test_no_command_writes_over_its_input(data, refused):
    Path("alias.csv").symlink_to("test.csv")
    Path("table").write_text("time,event,x\n")
    refused("fit table -o table", "is an input")
    for line in ("predict", "evaluate", "importance", "pdp --feature age"):
        refused(f"{line} m.sforest test.csv -o alias.csv", "is an input")
        refused(f"{line} m.sforest test.csv -o m.sforest", "is an input")
    refused(f"{PREDICT} -o out --summary out", "same file")
    refused(f"{PREDICT} -o absent/out.csv", "Cannot write")
    with Path("test.csv").open() as table:
        assert shell("predict m.sforest -o test.csv", stdin=table).returncode == 2


def test_racing_first_runs_with_no_home_and_then_a_damaged_cache(sf, data, tmp_path):
    cohort(5).assign(id="é").to_csv("test.csv", index=False)
    expected, bare = sf(PREDICT).out.encode(), {"TMPDIR": str(tmp_path), "LC_ALL": "C"}
    processes = [start(PREDICT.removesuffix(" -q"), env=bare) for _ in range(2)]
    outputs, notes = zip(*(process.communicate(timeout=200) for process in processes), strict=True)
    assert set(outputs) == {expected} and b"Compiling" in b"".join(notes)
    cached = sorted(tmp_path.glob("survforest-*/*/*"))
    assert cached and not any("grow" in file.name for file in cached)
    assert b"Compiling" not in shell(PREDICT.removesuffix(" -q"), env=bare).stderr
    cached[0].write_bytes(b"")
    cached[1].write_bytes(cached[1].read_bytes()[:-9] + b"corrupted")
    assert shell(PREDICT, env=bare).stdout == expected


def test_a_cache_that_others_can_write_is_not_used(tmp_path):
    (tmp_path / "survforest").mkdir()
    (tmp_path / "survforest").chmod(0o777)
    script = "from survforest_cli.kernels.runtime.cache import folder; print(folder().parent.name)"
    environment = {"XDG_CACHE_HOME": str(tmp_path), "HOME": "/dev/null", "TMPDIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).startswith(
        b"survforest-"
    )


@pytest.mark.parametrize(
    ("line", "heavy"),
    [
        ("fit --help", "numpy"),
        (PREDICT, "pandas.core rich.console joblib pyreadstat python_calamine"),
    ],
)
def test_commands_import_only_what_they_need(data, line, heavy):
    done = shell(line, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = [name for name in heavy.split() if f" {name}\n".encode() in done.stderr]
    assert (done.returncode, imported) == (0, [])


def test_the_help_only_names_the_options_of_particular_methods(sf):
    brief, full = sf("fit --help").out, sf("fit --help-all").out
    assert "For discrete: --split --resample" in brief and "hellinger" not in brief
    assert full.index("--trees") < full.index("For discrete") < full.index("hellinger")


def on_terminal(line):
    reader, writer = pty.openpty()
    environment = os.environ | {"COLUMNS": "100", "NO_COLOR": "1", "PYTHONIOENCODING": "utf-8"}
    with (
        start(line, stdout=writer, env=environment) as process,
        os.fdopen(reader, "rb", 0) as screen,
    ):
        os.close(writer)
        shown = b""
        while True:
            try:
                shown += screen.read(65536)
            except OSError:
                break
        assert process.wait() == 0, process.stderr.read()
    return shown.decode()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit d.csv --trees 9 -o other.sforest", "Harrell's C"),
        ("predict d.sforest d.csv --keep [red]x[/]", "risk_"),
        ("evaluate d.sforest d.csv --by [red]x[/]", "Calibration slope"),
        ("importance d.sforest d.csv", "█"),
        ("pdp d.sforest d.csv --feature [red]x[/]", "p75"),
    ],
)
def test_terminals_get_tables_in_which_text_stays_text(sf, line, words):
    cohort(150).assign(**{"[red]x[/]": ["\x1b]0;title\x07", ":smile:"] * 75}).to_csv(
        "d.csv", index=False
    )
    sf("fit d.csv --trees 20")
    shown = on_terminal(line)
    assert words in shown and "[red]x[/]" in shown and "─" in shown and "\x1b]" not in shown


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_an_output_keeps_its_owner(sf, data):
    Path("out.csv").write_text("old")
    os.chown("out.csv", 1234, 5678)
    sf("predict m.sforest test.csv -o out.csv")
    assert (Path("out.csv").stat().st_uid, Path("out.csv").stat().st_gid) == (1234, 5678)


def test_json_is_written_a_part_at_a_time(sf, data, monkeypatch):
    line = "pdp m.sforest test.csv --feature stage --ice --json"
    whole = sf(line).out
    monkeypatch.setattr(job, "ROWS_AT_ONCE", 100)
    assert sf(line).out == whole


def test_text_stays_text_and_short(sf, data):
    for columns in ({"k": "-2+3"}, {"=1+1": "a"}):
        data.assign(**columns).to_csv("n.csv", index=False)
        assert "formula" in sf("predict m.sforest n.csv --keep", *columns).err
    data.assign(k=["-2.5e-3", "-"] * 200).to_csv("n.csv", index=False)
    assert "formula" not in sf("predict m.sforest n.csv --keep k").err
    assert len(terminal.cell("a" * 5000)) == terminal.LONGEST_CELL
