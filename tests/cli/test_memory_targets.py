"""The size of the benchmark nets' plans for a GPU, in tf32. docs/memory.md has the figures."""

import json
import statistics

import pytest

MIB = 2**20
# The lowest peak of live tensors that PyTorch 2.11 reached, in MiB.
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


def test_the_large_nets_need_a_fraction_of_pytorchs_memory(ledger):
    shares = {net: ledger(net)["total_bytes"] / MIB / peer for net, peer in PYTORCH.items()}
    assert statistics.geometric_mean(shares.values()) <= 0.65
    assert max(shares.values()) <= 0.95, shares
    assert shares["densenet121"] <= 0.35


@pytest.mark.parametrize("net", [*PYTORCH, "lenet", "cifar_cnn"])
def test_the_arena_is_tight(ledger, net):
    report = ledger(net)
    assert report["arena_bytes"] <= 1.05 * report["peak_live_bytes"]


@pytest.mark.parametrize(
    ("net", "mib"),
    [("segnet_769x1025", 450), *((net, int(0.4 * PYTORCH[net])) for net in ["resnet50", "mobilenet_v2", "googlenet"])],
)
def test_a_budget_is_met(ledger, net, mib):
    assert ledger(net, f"--memory_budget={mib}MiB")["total_bytes"] <= mib * MIB


def test_the_segnet_that_took_caffe_gigabytes(ledger):
    report = ledger("segnet_769x1025")
    assert report["total_bytes"] <= 700 * MIB
    assert report["nets"][0]["memory_required_for_data"] == 1175184180
    assert sum(report["caffe_estimate"].values()) == pytest.approx(9.5e9, rel=0.1)


@pytest.mark.parametrize(("few", "many"), [(64, 128), (256, 1024)])
def test_a_further_cifar_sample_costs_little(ledger, few, many):
    totals = [ledger("cifar_cnn", f"--batch_size={batch}")["total_bytes"] for batch in (few, many)]
    assert (totals[1] - totals[0]) / (many - few) <= 256 * 1024
