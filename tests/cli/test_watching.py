"""Seeing a run: TensorBoard's events, the progress line, and the page of `cortado report`."""

import json
import os
import pty
import re
import subprocess

import pytest
from tiny_project import TRAIN, write_project, write_solver

CAFFE_LOG = """\
I1231 23:59:58.000000  42 solver.cpp:272] Solving LeNet
I1231 23:59:58.000000  42 solver.cpp:330] Iteration 0, Testing net (#0)
I1231 23:59:59.000000  42 solver.cpp:397]     Test net output #0: accuracy = 0.25
I1231 23:59:59.000000  42 solver.cpp:397]     Test net output #1: loss = 2 (* 0.5 = 1 loss)
I1231 23:59:59.000000  42 solver.cpp:397]     Test net output #2: per_class = 0.25
I1231 23:59:59.000000  42 solver.cpp:397]     Test net output #3: per_class = 0.75
I1231 23:59:59.500000  42 solver.cpp:218] Iteration 0 (-nan iter/s, 1.5s/100 iters), loss = 2.5
I1231 23:59:59.500000  42 solver.cpp:237]     Train net output #0: loss = 5 (* 0.5 = 2.5 loss)
I1231 23:59:59.500000  42 sgd_solver.cpp:105] Iteration 0, lr = 0.01
I0101 00:00:01.000000  42 sgd_solver.cpp:46] MultiStep Status: Iteration 50, step = 1
I0101 00:00:02.000000  42 solver.cpp:228] Iteration 100, loss = -nan
I0101 00:00:02.000000  42 sgd_solver.cpp:105] Iteration 100, lr = 1e-05, m = 0.9
"""


def scalars(folder):
    """As TensorBoard's own reader sees them."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder)).Reload()
    return {tag: {event.step: event.value for event in events.Scalars(tag)} for tag in events.Tags()["scalars"]}, events


def charted(cortado, *logs):
    """For each run, its series by name and net."""
    cortado.ok("report", *logs, "--output=run.html")
    page = (cortado.folder / "run.html").read_text()
    runs = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])["runs"]
    return [{(series["name"], series["test"]): series for series in run["series"]} for run in runs]


def logged(pattern, log):
    return {int(step): pytest.approx(float(value), rel=1e-5) for step, value in re.findall(pattern, log)}


def test_tensorboard_reads_the_figures_of_the_log(cortado):
    write_project(cortado, test_iter=1, test_interval=5, lr_policy='"exp"', gamma=0.9)
    log = cortado.ok(*TRAIN, "--metrics_dir=runs/first").stderr
    seen, _ = scalars(cortado.folder / "runs/first")
    assert list(seen["train/loss"]) == [0, 5, 10]
    assert seen["train/loss"] == logged(r"Iteration (\d+).*, loss = (\S+)", log)
    assert seen["train/learning_rate"] == logged(r"Iteration (\d+), lr = (\S+)", log)
    assert seen["test/loss"] == logged(r"Iteration (\d+), Testing.*\n.*loss = (\S+)", log)


def test_a_resumed_run_replaces_the_events_that_it_repeats(cortado):
    write_project(cortado, display=1)
    cortado.ok(*TRAIN, "--metrics_dir=run")
    cortado.ok(*TRAIN, "--metrics_dir=run", "--snapshot=snaps/tiny_iter_5.solverstate")
    _, events = scalars(cortado.folder / "run")
    assert [event.step for event in events.Scalars("train/loss")] == list(range(11))


def test_a_run_without_display_still_has_metrics(cortado):
    write_project(cortado, display=None)
    cortado.ok(*TRAIN, "--metrics_dir=run")
    assert list(scalars(cortado.folder / "run")[0]["train/loss"]) == list(range(10))


def test_a_folder_that_cannot_be_made_is_refused_before_training(cortado):
    write_project(cortado)
    assert "Iteration" not in cortado.refused(*TRAIN, "--metrics_dir=list.txt/run", saying="list.txt/run").stderr


def on_terminal(cortado, *words):
    ours, theirs = pty.openpty()
    environment = {**cortado.environment, "TERM": "xterm"}
    with subprocess.Popen(cortado.command(*words), cwd=cortado.folder, env=environment, stderr=theirs) as process:
        os.close(theirs)
        chunks = []
        try:
            while chunk := os.read(ours, 65536):
                chunks.append(chunk)
        except OSError:  # how a terminal says that its other end is closed
            pass
    os.close(ours)
    assert process.returncode == 0
    return b"".join(chunks).decode()


def test_only_a_terminal_gets_the_progress_line(cortado):
    write_project(cortado)
    assert not re.search("[\r\x1b]|it/s", cortado.ok(*TRAIN).stderr)
    shown = on_terminal(cortado, *TRAIN)
    assert re.search(r"\d+/10  [\d.]+ it/s  loss [\d.]+  \d+:\d\d left  [\d.]+ [KM]iB  lr 0.01", shown)
    left_on_screen = [line.rpartition("\r\x1b[K")[2] for line in shown.split("\r\n")]
    assert all(re.match(r"[IW]\d{4} |$", line) for line in left_on_screen)


@pytest.mark.parametrize("has_file", [True, False])
def test_a_terminal_gets_a_summary_and_warnings_in_place_of_the_set_up(cortado, has_file):
    write_project(cortado, max_iter=None, epochs=2, test_interval_epochs=1, freeze='"conv"')
    words = (*TRAIN, "--stage=absent", *(["--nologtostderr", "--log_dir=."] if has_file else []))
    piped = cortado.ok(*words).stderr
    assert "Creating Layer conv" in piped
    assert "Batch  " not in piped
    shown = on_terminal(cortado, *words)
    assert "Creating" not in shown
    assert shown.partition("Iteration 0")[0].count("\n") < 20
    assert re.search(r"(?m)^W.*absent", shown)
    for row in ["tiny, 7 layers, 307 weights, of which 195 learn", "8 iterations (2 epochs of 4)", "all 13 records"]:
        assert row in shown
    named = re.findall(r"\] Full log +(\S+)", shown)
    assert ["Creating Layer conv" in (cortado.folder / name).read_text() for name in named] == [True] * has_file


@pytest.mark.parametrize(
    "content",
    [
        CAFFE_LOG.encode(),
        CAFFE_LOG.replace("\n", "\r\n").encode("utf-16"),
        re.sub("(?m)^I", "[node 3] I", CAFFE_LOG).encode(),
        CAFFE_LOG.encode() + bytes(64),
    ],
    ids=["plain", "from PowerShell", "from a scheduler", "after a crash"],
)
def test_caffes_log_is_charted(cortado, content):
    cortado.write("caffe.log", content)
    (run,) = charted(cortado, "caffe.log")
    assert {key: series["values"] for key, series in run.items()} == {
        ("Loss", ""): [2.5, None],
        ("Loss", "test"): [1],
        ("accuracy", "test"): [0.25],
        ("per_class", "test"): [0.5],
        ("Learning rate", ""): [0.01, 1e-5],
    }
    assert run["Loss", ""]["iterations"] == [0, 100]
    assert run["Loss", ""]["seconds"] == [1.5, 4]


def test_a_resume_continues_a_run_and_a_fresh_start_is_another(cortado):
    write_project(cortado, display=2)
    first = cortado.ok(*TRAIN).stderr
    write_solver(cortado, display=2, max_iter=14)
    resumed = cortado.ok(*TRAIN, "--snapshot=snaps/tiny_iter_5.solverstate").stderr
    cortado.write("all.log", first + resumed + first)
    cortado.write("caffe.log", CAFFE_LOG)
    runs = charted(cortado, "all.log", "caffe.log")
    assert [run["Loss", ""]["iterations"] for run in runs] == [list(range(0, 15, 2)), list(range(0, 11, 2)), [0, 100]]


def test_names_in_a_log_stay_text(cortado):
    cortado.write("<i>.log", CAFFE_LOG.replace("accuracy", "</script><img>"))
    assert ("</script><img>", "test") in charted(cortado, "<i>.log")[0]
    assert not re.search("<img>|<i>", (cortado.folder / "run.html").read_text())


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ([], "argument"),
        (["absent.log"], "absent.log"),
        (["net.prototxt"], "no loss"),
        (["0.ppm"], "0.ppm"),
        (["net.prototxt", "--output=train.log"], ".html"),
    ],
)
def test_a_bad_report_is_refused(cortado, words, saying):
    write_project(cortado)
    cortado.refused("report", *words, saying=saying)
    assert not (cortado.folder / "run.html").exists()
