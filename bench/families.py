#!/usr/bin/env python3
"""Writes nets that are recurrent, 3-D, dilated, or have odd channels or large filters, each with a solver.

    bench/families.py /tmp/nets && scripts/benchmark --folder=/tmp/nets --precision=bf16

They are shortened forms of published designs, with the published sizes of filters, channels and images.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path


def shape_text(sizes: Sequence[int]) -> str:
    return "shape { " + " ".join(f"dim: {size}" for size in sizes) + " }"


class Net:
    """Each method adds layers and returns the name of their result."""

    def __init__(self, data: Sequence[int], label: Sequence[int], classes: int) -> None:
        self.classes = classes
        self.channels = {"data": data[1]}
        self.lines = [
            'layer { name: "data" type: "DummyData" top: "data" top: "label" dummy_data_param { '
            f'{shape_text(data)} {shape_text(label)} data_filler {{ type: "gaussian" std: 1 }} '
            f'data_filler {{ type: "uniform" min: 0 max: {classes - 0.01} }} }} }}'
        ]

    def add(self, kind: str, bottoms: Sequence[str], fields: str = "", channels: int = 0, top: str = "") -> str:
        name = f"{kind.lower()}{len(self.lines)}"
        top = top or name
        self.channels[top] = channels or (self.channels[bottoms[0]] if bottoms else 0)
        inputs = "".join(f'bottom: "{bottom}" ' for bottom in bottoms)
        self.lines.append(f'layer {{ name: "{name}" type: "{kind}" {inputs}top: "{top}" {fields} }}')
        return top

    def filter(self, kind: str, x: str, channels: int, fields: str) -> str:
        fields = f'convolution_param {{ num_output: {channels} {fields} weight_filler {{ type: "msra" }} }}'
        return self.add(kind, [x], fields, channels)

    def conv(
        self, x: str, channels: int, size: int, stride: int = 1, dilation: int = 1, groups: int = 1, then: str = "ReLU"
    ) -> str:
        """A convolution, its normalisation and an activation. An even filter has no padding."""
        pad = size // 2 * dilation if size % 2 else 0
        window = f"kernel_size: {size} stride: {stride} pad: {pad} dilation: {dilation}"
        y = self.filter("Convolution", x, channels, f"{window} group: {groups} bias_term: false")
        self.add("BatchNorm", [y], top=y)
        self.add("Scale", [y], "scale_param { bias_term: true }", top=y)
        return self.add(then, [y], top=y) if then else y

    def depthwise(self, x: str, size: int, stride: int = 1, dilation: int = 1, then: str = "") -> str:
        return self.conv(x, self.channels[x], size, stride, dilation, self.channels[x], then)

    def up(self, x: str, channels: int, factor: int = 2) -> str:
        return self.filter("Deconvolution", x, channels, f"kernel_size: {factor} stride: {factor}")

    def pool(self, x: str, size: int, kind: str = "MAX") -> str:
        return self.add("Pooling", [x], f"pooling_param {{ pool: {kind} kernel_size: {size} stride: 2 }}")

    def sum(self, x: str, y: str, then: str = "") -> str:
        total = self.add("Eltwise", [x, y])
        return self.add(then, [total], top=total) if then else total

    def join(self, *pieces: str) -> str:
        return self.add("Concat", pieces, channels=sum(self.channels[piece] for piece in pieces))

    def split(self, x: str, sizes: Sequence[int]) -> list[str]:
        tops = [f"{x}_{i}" for i in range(len(sizes))]
        points = " ".join(f"slice_point: {sum(sizes[:i])}" for i in range(1, len(sizes)))
        more = "".join(f'top: "{top}" ' for top in tops[1:])
        self.add("Slice", [x], f"{more}slice_param {{ {points} }}", top=tops[0])
        self.channels.update(zip(tops, sizes, strict=True))
        return tops

    def residual(self, x: str, channels: int, stride: int = 1, dilation: int = 1) -> str:
        y = self.conv(self.conv(x, channels, 3, stride, dilation), channels, 3, 1, dilation, then="")
        if stride > 1 or channels != self.channels[x]:
            x = self.conv(x, channels, 1, stride, then="")
        return self.sum(x, y, "ReLU")

    def loss(self, scores: str) -> str:
        self.add("SoftmaxWithLoss", [scores, "label"], top="loss")
        return "\n".join(self.lines) + "\n"

    def classify(self, x: str, pooled: bool = True) -> str:
        if pooled:
            x = self.add("Pooling", [x], "pooling_param { pool: AVE global_pooling: true }")
        fields = f'inner_product_param {{ num_output: {self.classes} weight_filler {{ type: "xavier" }} }}'
        return self.loss(self.add("InnerProduct", [x], fields))

    def segment(self, x: str) -> str:
        return self.loss(self.filter("Convolution", x, self.classes, "kernel_size: 1"))


def lstm(steps: int, batch: int, inputs: int, units: int, layers: int) -> str:
    net, x = Net([steps, batch, inputs], [batch], 50), "data"
    cont = net.add("DummyData", [], f"dummy_data_param {{ {shape_text([steps, batch])} data_filler {{ value: 1 }} }}")
    filler = 'weight_filler { type: "uniform" min: -0.03 max: 0.03 }'
    for _ in range(layers):
        x = net.add("LSTM", [x, cont], f"recurrent_param {{ num_output: {units} {filler} }}")
    net.add("Slice", [x], f'top: "last" slice_param {{ axis: 0 slice_point: {steps - 1} }}', top="earlier")
    net.lines.append('layer { name: "unused" type: "Silence" bottom: "earlier" }')
    net.channels["last"] = units
    return net.classify(net.add("Flatten", ["last"], "flatten_param { axis: 0 end_axis: 1 }"), pooled=False)


def resnet_3d() -> str:
    net = Net([16, 3, 16, 112, 112], [16], 101)
    x = net.residual(net.residual(net.conv("data", 64, 7, 2), 64), 64)
    for channels in (128, 256, 512):
        x = net.residual(net.residual(x, channels, 2), channels)
    return net.classify(x, pooled=False)


def mednext() -> str:
    """Depthwise filters of 5x5x5 in a U-shaped net."""
    net = Net([2, 1, 96, 96, 96], [2, 1, 96, 96, 96], 14)

    def block(x: str, channels: int, stride: int = 1) -> str:
        y = net.conv(net.conv(net.depthwise(x, 5, stride), 2 * net.channels[x], 1), channels, 1, then="")
        return net.sum(x, y) if stride == 1 else y

    x, skips = net.conv("data", 32, 1), []
    for channels in (32, 64, 128):
        skips.append(block(x, channels))
        x = block(skips[-1], 2 * channels, 2)
    for skip in reversed(skips):
        x = block(net.sum(skip, net.up(x, net.channels[skip])), net.channels[skip])
    return net.segment(x)


def unet(image: Sequence[int], batch: int, widths: Sequence[int], classes: int) -> str:
    net, x, skips = Net([batch, 1, *image], [batch, 1, *image], classes), "data", []
    for level, channels in enumerate(widths):
        x = net.conv(net.conv(x, channels, 3, 2 if level else 1), channels, 3)
        skips.append(x)
    for skip in reversed(skips[:-1]):
        channels = net.channels[skip]
        x = net.conv(net.conv(net.join(skip, net.up(x, channels)), channels, 3), channels, 3)
    return net.segment(x)


def large_filters(batch: int, widths: Sequence[int], sizes: Sequence[int]) -> str:
    """The blocks of ConvNeXt and RepLKNet, with BatchNorm."""
    net, x = Net([batch, 3, 224, 224], [batch], 1000), "data"
    for channels, size in zip(widths, sizes, strict=True):
        patch = 4 if x == "data" else 2
        x = net.conv(x, channels, patch, patch, then="")
        for _ in range(2):
            x = net.sum(x, net.conv(net.conv(net.depthwise(x, size), 4 * channels, 1), channels, 1, then=""))
    return net.classify(x)


def mixnet() -> str:
    """Depthwise filters of several sizes on slices of the channels."""
    net = Net([64, 3, 224, 224], [64], 1000)
    x = net.conv("data", 24, 3, 2)
    for channels, stride, sizes in [(32, 2, (3, 5, 7)), (40, 2, (3, 5, 7, 9)), (80, 2, (3, 5, 7)), (120, 1, (3, 5))]:
        wide = 6 * net.channels[x]
        pieces = net.split(net.conv(x, wide, 1, then="Swish"), [wide // len(sizes)] * len(sizes))
        mixed = [net.depthwise(piece, size, stride, then="Swish") for piece, size in zip(pieces, sizes, strict=True)]
        x = net.conv(net.join(*mixed), channels, 1, groups=2, then="")
    return net.classify(net.conv(x, 960, 1))


def quartznet() -> str:
    """Long depthwise filters along one axis."""
    net = Net([32, 64, 1600], [32, 1, 800], 29)
    x = net.conv(net.depthwise("data", 33, 2), 256, 1)
    for channels, size in [(256, 33), (256, 39), (512, 51), (512, 63), (512, 75)]:
        y = net.conv(net.depthwise(net.conv(net.depthwise(x, size), channels, 1), size), channels, 1, then="")
        x = net.sum(net.conv(x, channels, 1, then=""), y, "ReLU")
    return net.segment(net.conv(net.conv(net.depthwise(x, 87, dilation=2), 512, 1), 1024, 1))


def dilated_resnet() -> str:
    net = Net([8, 3, 513, 513], [8, 1, 65, 65], 19)
    x = net.conv(net.conv("data", 16, 7), 32, 3, 2)
    for channels, stride, dilation in [(64, 2, 1), (128, 2, 1), (256, 1, 2), (512, 1, 4)]:
        x = net.residual(net.residual(x, channels, stride, dilation), channels, 1, dilation)
    pyramid = net.join(net.conv(x, 256, 1), *(net.conv(x, 256, 3, 1, dilation) for dilation in (12, 24, 36)))
    return net.segment(net.conv(pyramid, 256, 1))


def espnet() -> str:
    """Odd, narrow branches with dilations up to 16."""
    net = Net([12, 3, 512, 1024], [12, 1, 512, 1024], 20)

    def block(x: str, channels: int, stride: int = 1) -> str:
        part = channels // 5
        narrow = net.conv(x, part, 3 if stride > 1 else 1, stride, then="")
        branches = [net.conv(narrow, channels - 4 * part, 3, then=""), net.conv(narrow, part, 3, 1, 2, then="")]
        for dilation in (4, 8, 16):
            branches.append(net.sum(branches[-1], net.conv(narrow, part, 3, 1, dilation, then="")))
        y = net.join(*branches)
        return net.add("PReLU", [net.sum(x, y) if stride == 1 else y])

    x = net.conv("data", 16, 3, 2)
    for channels in (64, 128):
        x = block(block(x, channels, 2), channels)
    x = net.conv(x, 20, 1)
    for _ in range(2):
        x = net.conv(net.up(x, 20), 20, 3)
    return net.loss(net.up(x, 20))


def shufflenet(widths: Sequence[int]) -> str:
    net = Net([128, 3, 224, 224], [128], 1000)
    x = net.pool(net.conv("data", 24, 3, 2), 3)
    for channels in widths:
        half = channels // 2
        for stride in (2, 1, 1):
            if stride > 1:
                left, right = net.conv(net.depthwise(x, 3, 2), half, 1), x
            else:
                left, right = net.split(x, [half, half])
            right = net.conv(net.depthwise(net.conv(right, half, 1), 3, stride), half, 1)
            x = net.add("ShuffleChannel", [net.join(left, right)], "shuffle_channel_param { group: 2 }")
    return net.classify(net.conv(x, 2048, 1))


NETS: dict[str, Callable[[], str]] = {
    "lstm_long": lambda: lstm(steps=400, batch=16, inputs=80, units=160, layers=3),
    "lstm_wide": lambda: lstm(steps=35, batch=128, inputs=400, units=1000, layers=2),
    "resnet_3d": resnet_3d,
    "mednext": mednext,
    "unet_3d": lambda: unet([64, 96, 96], 2, [12, 24, 48, 96], classes=3),
    "unet": lambda: unet([384, 384], 16, [32, 64, 128, 256], classes=5),
    "convnext_blocks": lambda: large_filters(64, [80, 160, 320, 640], [7] * 4),
    "replknet": lambda: large_filters(32, [128, 256, 512, 1024], [31, 29, 27, 13]),
    "mixnet": mixnet,
    "quartznet": quartznet,
    "dilated_resnet": dilated_resnet,
    "espnet": espnet,
    "shufflenet_x2": lambda: shufflenet([244, 488, 976]),
}

# Time steps, batch and units.
LSTM_SIZES = [
    (500, 1, 64),
    (20, 256, 64),
    (20, 1, 128),
    (500, 256, 128),
    (200, 128, 200),
    (20, 32, 256),
    (150, 8, 384),
    (100, 256, 384),
    (500, 32, 512),
    (20, 128, 512),
    (50, 200, 640),
    (100, 4, 768),
    (60, 96, 768),
    (100, 256, 800),
    (20, 1, 1024),
    (200, 16, 1024),
    (100, 32, 1024),
    (50, 64, 1024),
    (100, 128, 1024),
    (20, 256, 1024),
    (200, 256, 1024),
]
LSTMS: dict[str, Callable[[], str]] = {
    f"lstm_{steps}x{batch}x{units}": partial(lstm, steps, batch, units, units, layers=2)
    for steps, batch, units in LSTM_SIZES
}


def files(nets: dict[str, Callable[[], str]]) -> Iterator[tuple[str, str]]:
    for name, write in nets.items():
        yield f"{name}.prototxt", f'name: "{name}"\n{write()}'
        yield (
            f"{name}_solver.prototxt",
            f'net: "{name}.prototxt" base_lr: 1e-5 lr_policy: "fixed" momentum: 0.9 weight_decay: 0.0005\n'
            "display: 100 max_iter: 300 random_seed: 1 snapshot_after_train: false\n",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--lstms", action="store_true", help="write LSTMs of many sizes instead")
    arguments = parser.parse_args()
    folder = arguments.folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files(LSTMS if arguments.lstms else NETS):
            (folder / name).write_text(text)
    except OSError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
