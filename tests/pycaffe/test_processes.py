"""Signals, threads and forks, in scripts and under the command line."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kit import dense, layer, python, solver_file, weights, write

import caffe

LAYERS = """
import multiprocessing, os, signal, threading, time
import numpy as np
import caffe

class Rows(caffe.Layer):
    calls = 0
    def setup(self, bottom, top):
        print("setting up")
        top[0].reshape(2, 3)
        top[1].reshape(2, 1)
    def load(self, key):
        return np.random.RandomState(key).standard_normal((2 + key % 3, 3))
    def next_rows(self):
        return self.load(self.calls)
    def forward(self, bottom, top):
        self.calls += 1
        if self.calls == 4 and self.param_str == "raises":
            raise ValueError("the rows ran out")
        if self.calls == 4 and self.param_str == "interrupts":
            os.kill(os.getpid(), signal.SIGINT)
        rows = self.next_rows()
        for blob, values in [(top[0], rows), (top[1], rows.sum(axis=1, keepdims=True))]:
            blob.reshape(*values.shape)
            blob.data[...] = values

class Pooled(Rows):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "pool"}
    def setup(self, bottom, top):
        super().setup(bottom, top)
        self.blobs.add_blob(1)
    def next_rows(self):
        if not hasattr(self, "pool"):
            self.pool = multiprocessing.get_context("fork").Pool(1)
        return self.pool.apply(self.load, [self.calls])
    def backward(self, top, propagate_down, bottom):
        pass

class Endless(Rows):
    def produce(self):
        while True:
            self.queue.put(self.load(0))
    def next_rows(self):
        if not hasattr(self, "queue"):
            self.queue = multiprocessing.get_context("fork").Queue(1)
            multiprocessing.get_context("fork").Process(target=self.produce).start()
            threading.Thread(target=time.sleep, args=[10000]).start()
        return self.queue.get()

class Double(caffe.Layer):
    calls = 0
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)
    def forward(self, bottom, top):
        top[0].data[...] = 2 * bottom[0].data
    def backward(self, top, propagate_down, bottom):
        self.calls += 1
        print("backward", self.calls)
        bottom[0].diff[...] = np.nan if str(self.calls) == self.param_str else 2 * top[0].diff
"""


def write_job(source="Rows", habit="", bad_call="", settings="max_iter: 6"):
    write("mine.py", LAYERS)
    return solver_file(
        settings + " base_lr: 0.01 random_seed: 1",
        python(source, "rows", "", "data goal", habit, module="mine"),
        dense("fc", "data", 1),
        python("Double", "double", "fc", param_str=bad_call, module="mine"),
        layer("EuclideanLoss", "loss", "double goal"),
    )


def run_script(text, **more):
    prelude = "import os, signal, sys, threading, time\nimport caffe\nfrom kit import *\n"
    done = subprocess.run(
        [sys.executable, "-c", prelude + text], env={**os.environ, **more}, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout.splitlines()[-1]


@pytest.mark.parametrize("job", ['make_solver("", TRAINING)', 'caffe.get_solver("solver.prototxt")'])
def test_another_thread_runs_during_a_step_and_can_interrupt_it(job):
    write_job()
    script = f"""
solver = {job}
def interrupt():
    while solver.iter < 3:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
try:
    solver.step(10**9)
except KeyboardInterrupt:
    stopped = solver.iter
    solver.step(2)
    print(solver.iter - stopped)
"""
    assert run_script(script) == "2"


def test_a_forked_process_makes_its_own_nets():
    script = """
parts = [source("data", 8, 16, 32, 32), conv("conv", "data", 16), relu("relu", "conv")]
net = make_net(*parts)
wanted = net.forward()["conv"].sum()
if os.fork() == 0:
    signal.alarm(200)
    sys.exit(0 if raises(caffe.Error, net.forward) and make_net(*parts).forward()["conv"].sum() == wanted else 1)
print(os.wait()[1], net.forward()["conv"].sum() == wanted)
"""
    assert run_script(script, OMP_NUM_THREADS="2") == "0 True"


def test_a_script_and_the_command_train_alike_with_a_pool(cortado):
    write_job("Pooled")
    trained = cortado("train", "--solver=solver.prototxt")
    assert trained.returncode == 0, trained.stderr
    script = 'solver = caffe.get_solver("solver.prototxt"); solver.step(6); solver.net.save("scripted"); print()'
    run_script(script)
    reader = write(
        "reader.prototxt",
        layer("Input", "in", "", "data", "input_param { shape { dim: [1, 3] } }"),
        dense("fc", "data", 1),
    )
    got, wanted = (
        weights(caffe.Net(reader, file, caffe.TEST))["fc"][0] for file in ("scripted", "snap_iter_6.caffemodel")
    )
    assert np.abs(wanted).max() > 0.01
    np.testing.assert_allclose(got, wanted, rtol=1e-4)


@pytest.mark.parametrize(("habit", "last"), [("", 6), ("interrupts", 4)])
def test_the_command_ends_though_a_loader_does_not(cortado, habit, last):
    trained = cortado("train", "--solver=" + write_job("Endless", habit))
    assert trained.returncode == 0, trained.stderr
    assert Path(f"snap_iter_{last}.solverstate").exists()


def test_an_exception_shows_its_traceback_and_loses_nothing(cortado):
    trained = cortado("train", "--solver=" + write_job(habit="raises"))
    assert trained.returncode == 1
    for words in ("layer 'rows' (Python)", "mine.py", "ValueError: the rows ran out"):
        assert words in trained.stderr
    assert Path("snap_iter_3.solverstate").exists()


def test_a_run_that_diverges_is_not_replayed(cortado):
    trained = cortado("train", "--solver=" + write_job(bad_call="4", settings="max_iter: 9 snapshot: 2"))
    assert trained.returncode == 1
    assert "diverged" in trained.stderr
    assert "Replaying" not in trained.stderr
    assert sorted(path.name for path in Path().glob("*.solverstate")) == ["snap_iter_2.solverstate"]


def test_only_a_python_layer_needs_python(cortado):
    write_job()
    refused = cortado("train", "--solver=solver.prototxt", PATH="")
    assert refused.returncode == 1
    assert "cannot start 'python3'" in refused.stderr
    assert cortado("train", "--solver=solver.prototxt", PATH="", CORTADO_PYTHON=sys.executable).returncode == 0
    write("plain.prototxt", python("Rows", "rows", "", "data", module="mine"), dense("fc", "data", 1))
    assert cortado("memory", "--model=plain.prototxt", "--shape=data:2x3", PATH="").returncode == 0


def test_memory_and_export_say_what_they_cannot_know(cortado):
    write_job()
    assert "These layers run on the host: 'rows', 'double'" in cortado("memory", "--solver=solver.prototxt").stdout
    assert json.loads(cortado("memory", "--solver=solver.prototxt", "--json").stdout)["host_layers"] == [
        "rows",
        "double",
    ]
    exported = cortado("export", "--model=net.prototxt", "--shape=data:2x3", "--output=net.onnx")
    assert exported.returncode == 1
    assert "layer 'double' (Python)" in exported.stderr
    assert "cannot be exported" in exported.stderr
