"""The generated nets have their published parameters, and are the ones that the benchmarks time."""

import json
import re

import pytest

# As timm counts them, with 1,000 classes.
PARAMETERS = {
    "resnet18": 11_689_512,
    "resnet50d": 25_576_264,
    "resnext50_32x4d": 25_028_904,
    "convnext_tiny": 28_589_128,
    "vit_base_patch16_224": 86_567_656,
}


def layers_of(text):
    return [line for line in text.splitlines() if line.startswith("layer")]


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_net_has_its_published_size(cortado, name):
    cortado.ok("zoo", name, "--output=net.prototxt")
    net = json.loads(cortado.ok("memory", "--model=net.prototxt", "--phase=TEST", "--json").stdout)["nets"][0]
    assert net["blobs"]["logits"] == [1, 1000]
    # BatchNorm's statistics are blobs here, and no parameters there.
    text = (cortado.folder / "net.prototxt").read_text()
    statistics = sum(2 * net["blobs"][top][1] + 1 for top in re.findall(r'"BatchNorm" bottom: "(\S+)"', text))
    assert net["parameters"] - statistics == PARAMETERS[name]


@pytest.mark.parametrize(("bench", "name"), [("convnext_t", "convnext_tiny"), ("vit_b16", "vit_base_patch16_224")])
def test_the_benchmarks_are_the_generated_nets_with_data_and_a_loss(cortado, repository, bench, name):
    timed = layers_of((repository / f"bench/nets/{bench}.prototxt").read_text())
    assert timed[1:-1] == layers_of(cortado.ok("zoo", name).stdout)[1:]


@pytest.mark.parametrize("name", ["resnet10t", "convnext_atto", "vit_tiny_patch16_224"])
def test_a_net_learns_a_batch_by_heart(cortado, name):
    layers = layers_of(cortado.ok("zoo", name, "--classes=4", "--image_size=32", "--drop_path=0.01").stdout)
    data = """
        layer { name: "data" type: "Parameter" top: "data" param { lr_mult: 0 }
                parameter_param { shape { dim: [4, 3, 32, 32] } filler { type: "gaussian" } } }
        layer { name: "label" type: "Parameter" top: "label" param { lr_mult: 0 }
                parameter_param { shape { dim: 4 } } blobs { shape { dim: 4 } data: [0, 1, 2, 3] } }
    """
    loss = 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: ["logits", "label"] top: "loss" }'
    cortado.write("net.prototxt", "\n".join([data, *layers[1:], loss]))
    cortado.write(
        "solver.prototxt",
        'net: "net.prototxt" type: "Adam" base_lr: 1e-4 lr_policy: "fixed" max_iter: 8 display: 1 random_seed: 1 '
        "snapshot_after_train: false",
    )
    log = cortado.ok("train", "--solver=solver.prototxt").stderr
    losses = [float(loss) for loss in re.findall(r"Iteration \d+.*, loss = (\S+)", log)]
    assert losses[-1] < losses[0] / 2


def test_what_cannot_be_generated_is_refused(cortado):
    assert "convnext_tiny" in cortado.ok("zoo").stdout.split()
    for arguments, words in [
        (["resnet19"], "did you mean 'resnet18'"),
        (["resnet18", "--names=transformers"], "only for ViT"),
        (["convnext_tiny", "--image_size=16"], "between 32 and"),
        (["resnet18", "--drop_path=1"], "below 1"),
        (["resnet18", "--output=model.safetensors"], ".prototxt"),
        (["--classes=3"], "needs an architecture"),
    ]:
        cortado.refused("zoo", *arguments, saying=words)
