"""The command under signals, and with streams that are not UTF-8."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

# Each takes the place of loading the rows, when the scratch folder is in use.
INTERRUPTIONS = {
    "inside a query": """
    parquet.wait = lambda *given: (signal.raise_signal(signal.SIGINT), futures.wait(*given))[1]
    parquet._fetch(parquet._connect(pathlib.Path()), "SELECT sum(hash(range)) FROM range(10000000000000)", [])""",
    "turned into a reading error": """
    try: signal.raise_signal(signal.SIGINT)
    except BaseException: raise ValueError("unreadable") from None""",
    "dropped by a destructor": """
    type("Doomed", (), {"__del__": lambda _: signal.raise_signal(signal.SIGINT)})()
    while True: pass""",
    "terminated": """
    signal.raise_signal(signal.SIGTERM)""",
}


@pytest.mark.skipif(os.name == "nt", reason="a process cannot send itself Ctrl-C")
@pytest.mark.parametrize("how", INTERRUPTIONS)
def test_a_signal_during_a_read_ends_quietly_and_leaves_nothing(tmp_path, how):
    (tmp_path / "a.csv").write_text("x,y\n1,a\n2,b\n")
    code = f"""
import pathlib, signal
from concurrent import futures
from widemargin import _cli
from widemargin._cli import settings
from widemargin._cli.reading import sources
from widemargin._tables import parquet
def load(*_):{INTERRUPTIONS[how]}
def read(_):
    with sources.opened(settings.Reading(pathlib.Path("a.csv"))) as source:
        list(source.tables([]))
signal.signal(signal.SIGINT, signal.default_int_handler)
sources.read_delimited, _cli._dispatch = load, read
_cli.main()"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=tmp_path, env=environment, timeout=60)
    assert (done.returncode, done.stderr) == (143 if how == "terminated" else 130, b"")
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize(
    ("encoding", "label", "written_in"),
    [("cp1252", "été", "cp1252"), ("cp1252", "夏", "utf-8"), ("ascii", "été", "utf-8")],
)
def test_a_narrow_encoding_neither_crashes_nor_changes_a_label(command, monkeypatch, encoding, label, written_in):
    def run(*arguments, code=0):
        streams = [io.TextIOWrapper(io.BytesIO(), encoding, newline="\n", write_through=True) for _ in range(2)]
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", streams[0])
            patch.setattr(sys, "stderr", streams[1])
            command(*arguments, code=code)
        return [stream.buffer.getvalue() for stream in streams]

    Path("a.csv").write_text(f"温度,y\n1,no\n2,no\n8,{label}\n9,{label}\n", encoding="utf-8")
    assert rb"\u6e29\u5ea6" in run("fit", "a.csv", "--target", "y", "--model", "lda", "-o", "m.wm")[0]
    assert rb"\u6e29\u5ea6" in run("fit", "a.csv", code=1)[1]
    out, err = run("predict", "m.wm", "a.csv")
    assert out.decode(written_in).split() == ["no", "no", label, label]
    assert (b"written in UTF-8" in err) == (written_in != encoding)
