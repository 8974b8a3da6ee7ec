import csv
import json
import os
import signal
import socket
import sys
from pathlib import Path

import numpy as np
import pytest

import lowlite
from lowlite.tools.batch import folders
from lowlite.tools.batch.journal import Journal


def fill(count, op="SOFTMAX", length=3):
    """Writes model.tflite and a folder in which file n is largest at position n % 3."""
    b = lowlite.Builder()
    b.build(b.op(op, [b.input((1, length))], b.tensor((1, length), name="y"))).save("model.tflite")
    Path("data").mkdir()
    for number in range(count):
        np.save(f"data/{number:03}.npy", np.eye(length)[number % 3])


def records(path="out.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def winners(found):
    return [record["outputs"][0]["top"][0]["index"] for record in found]


@pytest.fixture
def run(command):
    return lambda *flags: command("run", "model.tflite", "data", *flags)


@pytest.fixture
def interrupted(run, monkeypatch, keyboard):
    """Presses Ctrl-C as the fourth file begins."""

    def call(*flags):
        def outcome_of(runner, task, real=folders.outcome_of):
            if task.name == "003.npy":
                signal.raise_signal(signal.SIGINT)
            return real(runner, task)

        with monkeypatch.context() as patch:
            patch.setattr(folders, "outcome_of", outcome_of)
            return run(*flags)

    return call


def test_json_lines_go_to_standard_output(run):
    fill(4)
    outcome = run()
    assert (outcome.status, outcome.err) == (0, "")
    assert winners(map(json.loads, outcome.out.splitlines())) == [0, 1, 2, 0]


def test_unreadable_files_do_not_stop_the_rest(run):
    fill(2)
    Path("data/deep").mkdir()
    Path("data/000.npy").rename("data/deep/a.npy")
    for name in "broken.jpg", "notes.txt", ".hidden.jpg":
        Path("data", name).write_text("nothing")
    np.save("data/000.npy", np.zeros(7))
    outcome = run("-o", "out.jsonl")
    assert (outcome.status, outcome.out) == (1, "Wrote out.jsonl: 4 files, of which 2 failed.\n")
    assert all(text in outcome.err for text in ("broken.jpg", "000.npy", "Skipped 1 file"))
    failed = {record["file"]: "error" in record for record in records()}
    assert failed == {"000.npy": True, "001.npy": False, "broken.jpg": True, "deep/a.npy": False}


def test_embeddings_are_written_whole(run):
    fill(1, "NEG", 40)
    assert json.loads(run().out)["outputs"][0]["values"] == [-1] + [0] * 39


def test_state_does_not_pass_between_files(run):
    fill(3)
    b = lowlite.Builder()
    x, state = b.input((1, 3)), b.tensor((1, 3), is_variable=True)
    identity, bias = np.eye(3, dtype=np.float32), np.zeros(3, np.float32)
    b.build(b.op("RNN", [x, identity, identity, bias, state], b.tensor((1, 3)))).save(
        "model.tflite"
    )
    values = [json.loads(line)["outputs"][0]["values"] for line in run().out.splitlines()]
    assert values == identity.tolist()


def test_csv_keeps_names_as_text(run):
    fill(1)
    Path("data/000.npy").rename("data/=1+1.npy")
    Path("labels.txt").write_text('@SUM(A1)\ncafé, "au lait"\n-2\n', "utf-8")
    assert run("-o", "out.csv", "--labels", "labels.txt").status == 0
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["file"] for row in rows} == {"'=1+1.npy"}
    assert [row["label"] for row in rows] == ["'@SUM(A1)", 'café, "au lait"', "'-2"]
    assert float(rows[0]["value"]) == pytest.approx(np.e / (np.e + 2))


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_an_interrupted_job_resumes(run, interrupted, name):
    fill(6)
    outcome = interrupted("-o", name)
    assert (outcome.status, Path(name).exists()) == (130, False)
    assert "Run again to resume" in outcome.err
    with open(f"{name}.partial", "a") as journal:
        journal.write('[[1, 2], {"file": "003.n')
    np.save("data/001.npy", np.float32([0, 0, 9]))
    assert run("-o", name, "--top", 1).refuses("other flags")
    assert run("-o", name, "--json").json == {"files": 6, "failed": 0, "resumed": 2, "output": name}
    assert not Path(f"{name}.partial").exists()
    assert run("-o", f"fresh_{name}").status == 0
    assert Path(name).read_bytes() == Path(f"fresh_{name}").read_bytes()


def test_a_terminal_shows_progress(run, monkeypatch):
    fill(3)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "3 of 3 files" in run("-o", "out.jsonl").err


def test_refusals(command, run):
    fill(0)
    assert run().refuses("no readable images")
    np.save("data/x.npy", np.zeros(3))
    Path("labels.txt").write_text("a\nb\n")
    assert run("-o", "out.jsonl", "--labels", "labels.txt").refuses("2 labels")
    assert run("-o", "out.npz").refuses(".jsonl or .csv")
    assert run("-o", "absent/out.csv").refuses("Cannot write")
    assert run("data").refuses("Only one input can be a folder")
    assert command("run", "model.tflite", "--scheduler", "x").refuses("no input is a folder")
    assert not list(Path().glob("out.*"))


def test_a_missing_dask_says_how_to_install_it(run, monkeypatch):
    fill(1)
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "lowlite.tools.batch.cluster", raising=False)
    assert run("--scheduler", "x").refuses("`dask` extra")


def test_a_scheduler_that_does_not_answer(run, monkeypatch):
    fill(1)
    monkeypatch.setattr("lowlite.tools.batch.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*reserved.getsockname())
        assert run("--scheduler", address).refuses("Cannot reach", address)


@pytest.mark.parametrize("address", ["http://127.0.0.1:8787", "127.0.0.1", "tcp://127.0.0.1:port"])
def test_a_malformed_address(run, address):
    fill(1)
    assert run("--scheduler", address).refuses("tcp://HOST:8786", address)


def test_a_cluster_finishes_although_a_worker_is_killed(run, monkeypatch):
    from distributed import Client, LocalCluster

    fill(400)
    Path("data/broken.npy").write_text("nothing")
    monkeypatch.setattr("lowlite.tools.batch.cluster._BATCH", 2)
    monkeypatch.setattr("lowlite.tools.batch.cluster._MOST_IN_FLIGHT", 8)
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address=None,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        with monkeypatch.context() as patch:
            patch.setattr("lowlite.tools.batch.cluster.__version__", "99")
            assert run("--scheduler", cluster.scheduler_address).refuses("needs lowlite 99, but")
        processes, written = client.run(os.getpid), []

        def add(journal, outcome, real=Journal.add):
            written.append(outcome.task.name)
            if len(written) == 20:
                # The one that has the model, which the others must then get anew.
                [holder, *_] = next(v for k, v in client.who_has().items() if "replace" in k)
                os.kill(processes.pop(holder), signal.SIGKILL)
            real(journal, outcome)

        monkeypatch.setattr(Journal, "add", add)
        outcome = run("-o", "out.jsonl", "--scheduler", cluster.scheduler_address)
    assert outcome.status == 1, outcome.err
    assert (len(processes), len(written)) == (1, 401)
    *sound, broken = records()
    assert winners(sound) == [number % 3 for number in range(400)]
    assert "damaged" in broken["error"]
