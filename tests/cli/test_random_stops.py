"""Each kind of stop, at a random point of a random job, saves the state that the unbroken run has at that point.

RANDOM_STOP_SEEDS=50 tries more jobs.
"""

import functools
import os
import random
import re
import shutil
import signal

import pytest
from mpi_helpers import process_of_rank, under_mpirun
from test_resume import LSTM
from tiny_project import BODY, HEAD, TRAIN, edit, read_until, write_solver

SEEDS = int(os.environ.get("RANDOM_STOP_SEEDS", "3"))
ITERATIONS, BATCH, TEST_ITER, TEST_INTERVAL = 8, 4, 2, 2
HEADER = b"P6 8 8 255\n"
# A white image has no logarithm here. A black one has a root of 0, which is finite while its slope is not.
TRAPS = """
layer { name: "log" type: "Log" bottom: "pixels" top: "data" log_param { scale: -0.1 shift: 0.101 } }
layer { name: "mix" type: "InnerProduct" bottom: "pixels" top: "mix"
  inner_product_param { num_output: 2 bias_term: false weight_filler { type: "uniform" min: 0.1 max: 0.2 } } }
layer { name: "square" type: "Power" bottom: "mix" top: "square" power_param { power: 2 } }
layer { name: "root" type: "Power" bottom: "square" top: "root" power_param { power: 0.5 } }
layer { name: "size" type: "Reduction" bottom: "root" top: "size" loss_weight: 0.001 }
"""
BATCH_STATISTICS = BODY.replace('"BatchNorm"', '"BatchNorm" batch_norm_param { use_global_stats: false }')
SINK = """layer { name: "sink" type: "HDF5Output" bottom: "fc" include { phase: TEST }
                  hdf5_output_param { file_name: "sink/out.h5" } }"""
# For each kind: the list that has the odd record, the record, its label, and words of the message.
RECORDS = {
    "damaged-record": ("train", HEADER, 0, "odd.ppm"),
    "bad-label": ("train", None, 255, "label 255"),
    "bad-loss": ("train", HEADER + b"\xff" * 192, 0, "at iteration {}, where the loss is NaN"),
    "bad-gradient": ("train", HEADER + bytes(192), 0, "at iteration {}, where the gradient is not finite"),
    "damaged-test-record": ("test", HEADER, 0, "odd.ppm"),
    "bad-test-label": ("test", None, 255, "label 255"),
}


def pick_recipe(pick, kind, body):
    choices = [
        {"ema_decay": 0.3},
        {"best_model": '"best.caffemodel"', "early_stop_patience": 10**6},
        {"warmup_epochs": 0.1},
        {"first_layer_lr_mult": 0.2, "weight_decay": 0.01, "decay_biases_and_norms": "false"},
    ]
    if body != LSTM:
        choices.append({"freeze": ["conv"]})
    # Mixing would defuse the images that are traps.
    if body != LSTM and kind not in ("bad-loss", "bad-gradient"):
        choices.append({"mixup_alpha": 0.5, "cutmix_alpha": 1})
    if body != LSTM and "test" not in kind:
        choices.append({"test_iter": None, "test_whole_set": "true"})
    return {name: value for fields in choices if pick.random() < 0.5 for name, value in fields.items()}


class Job:
    def __init__(self, cortado, kind, ranks, seed):
        self.alone = cortado
        self.cortado = under_mpirun(cortado, ranks) if ranks > 1 else cortado
        self.folder = cortado.folder
        self.ranks = ranks
        self.random = pick = random.Random(f"{kind} {ranks} {seed}")
        rule = pick.choice(["SGD", "Nesterov", "Adam", "RMSProp", "AdaDelta"])
        self.settings = {
            "type": f'"{rule}"',
            "momentum": None if rule == "RMSProp" else 0.9,
            "base_lr": 0.002,
            "max_iter": ITERATIONS,
            "iter_size": pick.choice([1, 2, 3]),
            "clip_gradients": pick.choice([None, None, 1]),
            "display": pick.choice([0, 1, 3]),
            "average_loss": pick.choice([1, 3]),
            "snapshot_diff": pick.choice([None, "true"]),
            "test_iter": TEST_ITER,
            "test_interval": TEST_INTERVAL,
            "test_initialization": "false",
            **pick.choice(
                [
                    {},
                    {"lr_policy": '"multistep"', "gamma": 0.5, "stepvalue": [1, 3, 3, 6]},
                    {"lr_policy": '"plateau"', "gamma": 0.5, "plateau_winsize": [1] * 5},
                ]
            ),
        }
        # In fp16, a step that is not finite is skipped.
        narrow = "bf16" if kind in ("bad-loss", "bad-gradient") else "fp16"
        self.train = (*TRAIN, *pick.choice([[], [], [f"--precision={narrow}"]]))
        feeds = "".join(
            f"""layer {{ name: "feed" type: "ImageData" top: "pixels" top: "label" include {{ phase: {name.upper()} }}
                  image_data_param {{ source: "{name}.txt" batch_size: {BATCH} }}
                  transform_param {{ scale: 0.004 crop_size: 6 mirror: true }} }}"""
            for name in ("train", "test")
        )
        body = pick.choice([BODY, BATCH_STATISTICS, LSTM])
        self.settings.update(pick_recipe(random.Random(f"recipe {kind} {ranks} {seed}"), kind, body))
        cortado.write("net.prototxt", feeds + TRAPS + body + HEAD + (SINK if kind == "failed-sink" else ""))
        for i in range(7):
            cortado.write(f"{i}.ppm", HEADER + bytes(pick.randrange(1, 250) for _ in range(192)))
        (self.folder / "sink").mkdir()

    def write_lists(self, odd_list=None, place=None, label=0):
        for name in ("train", "test"):
            lines = [f"{i % 7}.ppm {i % 3}\n" for i in range(300 if name == "train" else 27)]
            if name == odd_list:
                lines[place] = f"odd.ppm {label}\n"
            self.cortado.write(f"{name}.txt", "".join(lines))

    def pick_record(self, name):
        """Its place in the list, and the iteration that meets it."""
        if name == "test":
            place = self.random.randrange(1, 3 * TEST_ITER * BATCH)
            return place, (place // (TEST_ITER * BATCH) + 1) * TEST_INTERVAL
        records = BATCH * self.ranks * self.settings["iter_size"]
        place = self.random.randrange(records, ITERATIONS * records)
        return place, place // records

    def write_solver(self, **changes):
        write_solver(self.cortado, **{**self.settings, "snapshot": None, **changes})

    def files(self, iteration, folder="snaps"):
        stem = self.folder / folder / f"tiny_iter_{iteration}"
        return [stem.with_suffix(ending).read_bytes() for ending in (".caffemodel", ".solverstate")]

    def take_best_model(self):
        path = self.folder / "best.caffemodel"
        content = path.read_bytes() if "best_model" in self.settings and path.exists() else None
        path.unlink(missing_ok=True)
        return content

    def saved(self):
        return sorted(int(path.stem.rpartition("_")[2]) for path in self.folder.glob("snaps/*.solverstate"))

    def stop_by_signals(self, after, count):
        with self.cortado.start(*self.train) as process:
            try:
                read_until(process, after)
                ranks = [process_of_rank(self.cortado, i) for i in range(self.ranks)] if self.ranks > 1 else []
                for number in [signal.SIGINT, signal.SIGTERM][:count]:
                    for target in ranks or [process.pid]:
                        os.kill(target, number)
                log = process.communicate(timeout=120)[1]
            finally:
                process.terminate()
        assert process.returncode == 0, log
        assert "Optimization stopped early." in log

    def expect_the_unbroken_run(self, stopped, last=ITERATIONS):
        """The fault has been mended."""
        assert self.saved() == [stopped]
        at_stop = self.files(stopped)
        self.write_solver(max_iter=last)
        self.cortado.ok(*self.train, "--resume")
        at_end = self.files(last), self.take_best_model()
        shutil.rmtree(self.folder / "snaps")
        self.write_solver(max_iter=last, snapshot=stopped)
        self.cortado.ok(*self.train)
        assert at_stop == self.files(stopped)
        assert at_end == (self.files(last), self.take_best_model())


def stop_at_a_record(job, kind):
    name, record, label, saying = RECORDS[kind]
    place, iteration = job.pick_record(name)
    sound = (job.folder / "0.ppm").read_bytes()
    job.write_lists(name, place, label)
    job.cortado.write("odd.ppm", record or sound)
    assert job.cortado.refused(*job.train, saying=saying.format(iteration)).stderr.count("error: ") == 1
    job.write_lists(name, place)
    job.cortado.write("odd.ppm", sound)
    job.expect_the_unbroken_run(iteration)


def stop_at_a_stuck_read(job):
    place, iteration = job.pick_record("train")
    job.write_lists("train", place)
    os.mkfifo(job.folder / "odd.ppm")
    job.write_solver(display=1)
    job.stop_by_signals(f"Iteration {iteration - 1}, lr", count=2)
    (job.folder / "odd.ppm").unlink()
    shutil.copy(job.folder / "0.ppm", job.folder / "odd.ppm")
    job.expect_the_unbroken_run(iteration)


def stop_at_a_signal(job):
    job.write_solver(display=1, max_iter=10**8)
    job.stop_by_signals(f"Iteration {job.random.randrange(1, 9)}, lr", count=1)
    job.expect_the_unbroken_run(job.saved()[0], last=job.saved()[0] + 3)


def stop_at_a_snapshot(job):
    iteration = job.random.randrange(1, ITERATIONS)
    job.write_solver(snapshot=iteration)
    (job.folder / f"snaps/tiny_iter_{iteration}.solverstate").mkdir(parents=True)
    rescued = f"tiny_rescued_iter_{iteration}.solverstate"
    job.cortado.refused(*job.train, saying=["cannot write", f"--snapshot={rescued}"])
    shutil.rmtree(job.folder / "snaps")
    job.cortado.ok(*job.train, f"--snapshot={rescued}")
    resumed = job.files(ITERATIONS)
    job.cortado.ok(*job.train)
    assert resumed == job.files(ITERATIONS)


def stop_at_a_sink(job):
    job.settings["test_interval"] = job.random.randrange(1, ITERATIONS)
    job.write_solver()
    (job.folder / "sink").rmdir()
    job.cortado.refused(*job.train, saying="sink/out.h5")
    (job.folder / "sink").mkdir()
    job.expect_the_unbroken_run(job.settings["test_interval"])


def stop_at_a_cut_database(job):
    cortado = job.cortado
    job.alone.ok("convert_imageset", "./", "train.txt", "records")
    cortado.write("net.prototxt", (job.folder / "net.prototxt").read_text().replace('"ImageData"', '"Data"', 1))
    edit(cortado, "net.prototxt", 'image_data_param { source: "train.txt"', 'data_param { source: "records"')
    database = job.folder / "records/data.mdb"
    whole = database.read_bytes()
    job.write_solver(display=1, max_iter=10**8)
    with cortado.start(*job.train) as process:
        try:
            read_until(process, f"Iteration {job.random.randrange(1, 9)}, lr")
            os.truncate(database, job.random.choice([0, len(whole) // 2]))
            log = process.communicate(timeout=120)[1]
        finally:
            process.terminate()
    assert process.returncode == 1, log
    assert re.search("records.*error: |error: .*records", log)
    database.write_bytes(whole)
    job.expect_the_unbroken_run(job.saved()[0], last=job.saved()[0] + 3)


STOPS = {
    **{kind: functools.partial(stop_at_a_record, kind=kind) for kind in RECORDS},
    "stuck-read": stop_at_a_stuck_read,
    "signal": stop_at_a_signal,
    "failed-snapshot": stop_at_a_snapshot,
    "failed-sink": stop_at_a_sink,
    "cut-database": stop_at_a_cut_database,
}


@pytest.mark.parametrize(
    ("ranks", "seed"), [(1, seed) for seed in range(SEEDS)] + [(2, seed) for seed in range(max(SEEDS // 3, 1))]
)
@pytest.mark.parametrize("kind", STOPS)
def test_the_resumed_run_equals_the_unbroken_one(cortado, kind, ranks, seed):
    job = Job(cortado, kind, ranks, seed)
    job.write_lists()
    job.write_solver()
    STOPS[kind](job)
