"""The size of the benchmark nets' plans for a GPU. docs/memory.md has the figures."""

import json
import statistics

import pytest

MIB = 2**20
# The whole job in MiB, in tf32 and in bf16.
TOTALS = {
    "lenet": (26, 17),
    "cifar_cnn": (38, 32),
    "alexnet": (1549, 1060),
    "vgg16": (3813, 2520),
    "googlenet": (2413, 1354),
    "resnet50": (5747, 3051),
    "mobilenet_v2": (1900, 1037),
    "densenet121": (1904, 1024),
    "segnet_384x512": (1291, 575),
    "segnet_769x1025": (613, 306),
    "efficientnet_b0": (2043, 1052),
    "shufflenet_v2": (1277, 699),
    "deeplab": (1418, 823),
    "vdsr": (557, 276),
    "vnet": (2611, 1263),
    "lstm": (255, 161),
}
# The lowest peak of live tensors that PyTorch 2.11 reached in tf32, in MiB.
PYTORCH = {
    "alexnet": 3341,
    "vgg16": 5052,
    "googlenet": 4036,
    "resnet50": 10590,
    "mobilenet_v2": 6709,
    "densenet121": 8042,
    "segnet_384x512": 2027,
    "segnet_769x1025": 989,
}


@pytest.fixture
def ledger(cortado, repository):
    cortado.folder = repository / "bench/nets"

    def plan(net, *flags):
        return json.loads(cortado.ok("memory", f"--solver={net}_solver.prototxt", "--gpu=0", "--json", *flags).stdout)

    return plan


@pytest.mark.parametrize("net", TOTALS)
def test_a_plan_is_no_larger_than_documented_and_its_arena_is_tight(ledger, net):
    report = ledger(net)
    assert round(report["total_bytes"] / MIB) <= TOTALS[net][0]
    assert report["arena_bytes"] <= 1.01 * report["peak_live_bytes"]
    assert round(ledger(net, "--precision=bf16")["total_bytes"] / MIB) <= TOTALS[net][1]


@pytest.mark.parametrize(("net", "mib"), [("convnext_t", 1644), ("vit_b16", 3184)])
def test_a_later_architecture_is_no_larger_than_documented(ledger, net, mib):
    assert round(ledger(net, "--precision=bf16")["total_bytes"] / MIB) <= mib


def test_attention_keeps_no_scores_in_any_precision(cortado):
    layers = "".join(
        f'layer {{ name: "qkv{i}" type: "InnerProduct" bottom: "x" top: "qkv{i}" '
        f"inner_product_param {{ num_output: 24 axis: 2 }} }}"
        f'layer {{ type: "Attention" bottom: "qkv{i}" top: "y{i}" attention_param {{ heads: 1 }} loss_weight: 1 }}'
        for i in range(8)
    )
    cortado.write(
        "net.prototxt", 'layer { type: "Input" top: "x" input_param { shape { dim: [1, 4096, 8] } } }' + layers
    )
    scores = 4096 * 4096 * 4
    for precision, most in [("bf16", scores / 4), ("tf32", 3.3 * scores)]:
        flags = ["--model=net.prototxt", "--gpu=0", f"--precision={precision}", "--json"]
        assert json.loads(cortado.ok("memory", *flags).stdout)["total_bytes"] < most


def test_the_large_nets_need_a_fraction_of_pytorchs_memory():
    shares = {net: TOTALS[net][0] / peer for net, peer in PYTORCH.items()}
    assert statistics.geometric_mean(shares.values()) < 0.504
    assert max(shares.values()) <= 0.79, shares


@pytest.mark.parametrize(
    ("net", "precision", "mib", "batch"),
    [
        ("segnet_769x1025", "tf32", 450, 1),
        ("resnet50", "tf32", 4236, 273),
        ("mobilenet_v2", "tf32", 2683, 265),
        ("googlenet", "tf32", 1614, 208),
        ("resnet50", "bf16", 1395, 169),
        ("mobilenet_v2", "bf16", 875, 169),
        ("efficientnet_b0", "bf16", 893, 170),
    ],
)
def test_a_budget_is_met_with_room_for_the_documented_batch(ledger, net, precision, mib, batch):
    report = ledger(net, f"--memory_budget={mib}MiB", f"--precision={precision}")
    assert report["total_bytes"] <= mib * MIB
    assert report["budget"]["largest_batch"] >= batch


def test_the_segnet_that_took_caffe_gigabytes(ledger):
    report = ledger("segnet_769x1025")
    assert report["nets"][0]["memory_required_for_data"] == 1175184180
    assert sum(report["caffe_estimate"].values()) == pytest.approx(9.5e9, rel=0.1)


@pytest.mark.parametrize(("few", "many"), [(64, 128), (256, 1024)])
def test_a_further_cifar_sample_costs_little(ledger, few, many):
    totals = [ledger("cifar_cnn", f"--batch_size={batch}")["total_bytes"] for batch in (few, many)]
    assert (totals[1] - totals[0]) / (many - few) <= 202 * 1024
