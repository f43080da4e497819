"""`cortado memory`, and the advice for a job that does not fit."""

import json
import re
import resource

import pytest
from tiny_project import TRAIN, edit, write_project

MEMORY = ("memory", "--solver=solver.prototxt")
WIDE_NET = """
layer { name: "data" type: "DummyData" top: "data" top: "label"
  dummy_data_param { shape { dim: 12 dim: 8 dim: 64 dim: 64 } shape { dim: 12 } } }
layer { name: "first" type: "Convolution" bottom: "data" top: "wide"
  convolution_param { num_output: 32 kernel_size: 1 } }
layer { name: "tanh" type: "TanH" bottom: "wide" top: "wide" }
layer { name: "second" type: "Convolution" bottom: "wide" top: "thin"
  convolution_param { num_output: 8 kernel_size: 1 } }
layer { name: "fc" type: "InnerProduct" bottom: "thin" top: "fc" inner_product_param { num_output: 2 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""
WIDE_WEIGHTS = (8 * 32 + 32) + (32 * 8 + 8) + (8 * 64 * 64 * 2 + 2)


def ledger(cortado, *words):
    return json.loads(cortado.ok(*words, "--json").stdout)


def logged_total(result):
    return int(re.search(r"Memory in all: (\d+) bytes", result.stderr)[1])


@pytest.fixture
def wide(cortado):
    write_project(cortado, max_iter=1)
    cortado.write("net.prototxt", WIDE_NET)
    return cortado


@pytest.mark.parametrize(
    ("changes", "flags"),
    [
        ({}, []),
        ({"test_iter": 1, "test_interval": 5, "iter_size": 2, "type": '"Adam"'}, ["--batch_size=3"]),
        ({"debug_info": "true"}, ["--precision=bf16"]),
        ({}, ["--optimize=false"]),
    ],
)
def test_the_total_is_what_training_allocates(cortado, changes, flags):
    write_project(cortado, **changes)
    report = ledger(cortado, *MEMORY, *cortado.flags, *flags)
    assert report["total_bytes"] == logged_total(cortado.ok(*TRAIN, *flags))
    assert sum(report["parts"].values()) == report["total_bytes"]
    assert min(report["parts"].values()) >= 0
    assert report["peak_live_bytes"] <= report["arena_bytes"] < report["total_bytes"]
    assert [net["phase"] for net in report["nets"]] == ["TRAIN", "TEST"][: 1 + ("test_iter" in changes)]


def test_a_models_total_is_what_time_and_test_allocate(cortado):
    write_project(cortado)
    cortado.ok(*TRAIN)
    model = "--model=net.prototxt"
    for phase, command in [("TRAIN", ["time"]), ("TEST", ["test", "--weights=snaps/tiny_iter_10.caffemodel"])]:
        report = ledger(cortado, "memory", model, f"--phase={phase}", *cortado.flags)
        assert report["total_bytes"] == logged_total(cortado.ok(*command, model, "--iterations=1"))


def test_parts_and_layers_have_the_sizes_that_shapes_give(wide):
    report = ledger(wide, *MEMORY, "--gpu=0", "--layers", "--optimize=false")
    assert report["parts"]["weights"] == report["parts"]["history"] == 4 * WIDE_WEIGHTS
    layers = {layer["name"]: layer for layer in report["nets"][0]["layers"]}
    assert layers["first"]["state_bytes"] == 2 * 4 * (8 * 32 + 32)
    assert layers["tanh"]["kept_bytes"] == 4 * 12 * 32 * 64 * 64
    assert sum(layer["kept_bytes"] for layer in layers.values()) == report["parts"]["activations"]
    image = 4 * 12 * 64 * 64
    assert report["caffe_estimate"] == {
        "data": image * (8 + 32 + 8) + 4 * (12 + 24 + 1),
        "diff": image * (32 + 8) + 4 * (24 + 1),
        "internals": 4 * 24,
        "columns": 0,
        "weights": 8 * WIDE_WEIGHTS,
        "history": 4 * WIDE_WEIGHTS,
    }


def test_the_text_is_one_screen_in_the_users_names(cortado):
    write_project(cortado, test_iter=1, test_interval=5)
    text = cortado.ok(*MEMORY, "--gpu=0", "--memory_budget=1GiB").stdout
    assert len(text.splitlines()) <= 45
    assert re.search(r"job +train +test0", text)
    for words in ["Activations kept for backward", "The peak is at op", "conv", "estimate", "largest batch"]:
        assert words in text
    assert re.search(r"drop +Dropout +4x4x4x4", cortado.ok(*MEMORY, "--layers").stdout)
    assert "convolution_weight_gradient" in cortado.ok(*MEMORY, "--program").stdout


def test_shapes_stand_in_for_data(cortado):
    write_project(cortado)
    (cortado.folder / "list.txt").unlink()
    report = ledger(cortado, *MEMORY, "--gpu=0", "--shape=data:64x3x32x32,label:64")
    assert report["nets"][0]["blobs"]["conv"] == [64, 4, 30, 30]
    assert report["parts"]["staging"] >= 4 * 64 * 3 * 32 * 32


@pytest.mark.parametrize(("budget", "fits"), [("6MiB", False), ("1GiB", True)])
def test_the_largest_batch_fits_and_the_next_does_not(wide, budget, fits):
    words = (*MEMORY, f"--memory_budget={budget}")
    verdict = ledger(wide, *words)["budget"]
    assert verdict["fits"] == fits
    batch = verdict["largest_batch"]
    assert ledger(wide, *words, f"--batch_size={batch}")["total_bytes"] <= verdict["bytes"]
    assert ledger(wide, *words, f"--batch_size={batch + 1}")["total_bytes"] > verdict["bytes"]


def test_a_very_deep_net_gets_its_batch_from_a_coarse_search(cortado):
    data = 'layer { name: "in" type: "Input" top: "x0" input_param { shape { dim: 64 dim: 64 } } }'
    layer = 'layer { name: "f%d" type: "InnerProduct" bottom: "x%d" top: "x%d" inner_product_param { num_output: 64 } }'
    cortado.write("deep.prototxt", data + "".join(layer % (i, i, i + 1) for i in range(1000)))
    words = ("memory", "--model=deep.prototxt", "--gpu=0", "--memory_budget=256MiB")
    verdict = ledger(cortado, *words)["budget"]
    assert verdict["is_estimate"]
    assert verdict["largest_batch"] > 64
    assert ledger(cortado, *words, f"--batch_size={verdict['largest_batch']}")["budget"]["fits"]


def test_no_batch_fits_a_budget_below_the_weights(wide):
    verdict = ledger(wide, *MEMORY, "--memory_budget=1KiB")["budget"]
    assert verdict == {"bytes": 1024, "fits": False, "largest_batch": 0, "is_estimate": False}
    wide.refused(*TRAIN, "--memory_budget=1KiB", saying="no smaller batch would fit")


def test_the_advice_of_a_refusal_works(wide):
    budget = f"--memory_budget={ledger(wide, *MEMORY, *wide.flags, '--memory_budget=1')['total_bytes'] * 3 // 4}"
    message = wide.refused(*TRAIN, budget, saying=["largest items", "'wide'"]).stderr
    batch, iter_size = map(int, re.search(r"--batch_size=(\d+) would fit, and with iter_size: (\d+)", message).groups())
    assert batch * iter_size == 12
    edit(wide, "solver.prototxt", "max_iter", f"iter_size: {iter_size} max_iter")
    wide.ok(*TRAIN, budget, f"--batch_size={batch}")
    message = wide.refused("time", "--model=net.prototxt", budget).stderr
    wide.ok("time", "--model=net.prototxt", "--iterations=1", budget, re.search(r"--batch_size=\d+", message)[0])


def test_the_least_budget_trains_and_a_byte_less_does_not(wide):
    least = ledger(wide, *MEMORY, *wide.flags, "--memory_budget=1")["total_bytes"]
    wide.ok(*TRAIN, f"--memory_budget={least}")
    message = wide.refused(*TRAIN, f"--memory_budget={least - 1}").stderr
    wide.ok(*TRAIN, re.search(r"(--memory_budget=\w+) would fit", message)[1])


def test_a_batch_that_fits_only_without_iter_size_is_advised_as_such(wide):
    edit(wide, "net.prototxt", "num_output: 2", "num_output: 20")
    least = ledger(wide, *MEMORY, *wide.flags, "--memory_budget=1", "--batch_size=1")["total_bytes"]
    wide.refused(*TRAIN, f"--memory_budget={least}", saying="--batch_size=1 would fit")


def test_refusing_a_deep_net_is_quick_and_the_advice_holds(cortado):
    data = 'layer { name: "in" type: "DummyData" top: "x0" dummy_data_param { shape { dim: 256 dim: 64 } } }'
    block = """
        layer {{ name: "f{0}" type: "InnerProduct" bottom: "x{0}" top: "f{0}"
          inner_product_param {{ num_output: 64 }} }}
        layer {{ name: "t{0}" type: "TanH" bottom: "f{0}" top: "f{0}" }}
        layer {{ name: "s{0}" type: "Eltwise" bottom: "x{0}" bottom: "f{0}" top: "x{1}" }}"""
    loss = 'layer { name: "loss" type: "Reduction" bottom: "x700" top: "loss" loss_weight: 1 }'
    write_project(cortado, max_iter=1)
    cortado.write("net.prototxt", data + "".join(block.format(i, i + 1) for i in range(700)) + loss)
    least = ledger(cortado, *MEMORY, *cortado.flags, "--memory_budget=1")["total_bytes"]

    def cpu_seconds(run, *words, **options):
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        run(*words, **options)
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before

    refusal = cpu_seconds(cortado.refused, *TRAIN, f"--memory_budget={least - 1}", saying="--batch_size=128 would fit")
    assert refusal < 5 * cpu_seconds(cortado.ok, *MEMORY)
    assert ledger(cortado, *MEMORY, *cortado.flags, "--memory_budget=1", "--batch_size=128")["total_bytes"] < least


def test_the_advice_for_a_small_host_leaves_room_for_the_batches(cortado):
    if b"__asan_init" in cortado.binary.read_bytes():
        pytest.skip("AddressSanitizer does not run under a memory limit")
    pool = 'layer { name: "pool" type: "Pooling" bottom: "data" top: "conv" pooling_param { global_pooling: true } }'
    write_project(cortado, pool, max_iter=8)
    edit(cortado, "net.prototxt", "batch_size: 4", "batch_size: 32 new_height: 1000 new_width: 1000")
    edit(cortado, "net.prototxt", "crop_size: 6 mirror: true", "")
    command = cortado.command
    cortado.command = lambda *words: ["prlimit", f"--data={1 << 30}", *command(*words, "--gpu=none")]
    assert ledger(cortado, *MEMORY)["total_bytes"] < 640 << 20
    message = cortado.refused(*TRAIN, saying="beside its batches").stderr
    cortado.ok(*TRAIN, re.search(r"(--batch_size=\d+) would fit", message)[1])


def test_names_stay_text(wide):
    edit(wide, "net.prototxt", '"tanh"', r'"</script><img src=x>\033[2J\377"')
    edit(wide, "net.prototxt", 'layer { name: "data"', 'name: "</title><b>" layer { name: "data"')
    assert r"\x1b[2J\xff" in wide.ok(*MEMORY, "--layers", "--output=memory.html").stdout
    page = (wide.folder / "memory.html").read_text()
    assert "<img" not in page
    assert "<b>" not in page
    assert not re.search(r"https?:", page)
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    assert data["nets"][0]["layers"][2]["name"].startswith("</script><img src=x>")


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        (["memory"], "--solver or --model"),
        ([*MEMORY, "--model=net.prototxt"], "--solver or --model"),
        ([*MEMORY, "--phase=TEST"], "--phase"),
        ([*MEMORY, "--json", "--program"], "--program"),
        ([*MEMORY, "--output=net.prototxt"], ".html"),
        ([*MEMORY, "--output=absent/memory.html"], "absent"),
    ],
)
def test_a_bad_call_is_refused(wide, words, saying):
    wide.refused(*words, saying=saying)
