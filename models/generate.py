#!/usr/bin/env python3
"""Writes train_test.prototxt and deploy.prototxt in each model's folder. The solvers are written by hand."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

MSRA = 'weight_filler { type: "msra" }'
XAVIER = 'weight_filler { type: "xavier" }'
BYTE_SCALE = "scale: 0.00390625"
# Biases learn twice as fast, as is usual in Caffe.
BIAS_RATES = ("param { lr_mult: 1 }", "param { lr_mult: 2 }")
# SegNet's authors balance CamVid's classes with these weights, which grow as a class gets rarer.
CAMVID_WEIGHTS = (0.2595, 0.1826, 4.564, 0.1417, 0.9051, 0.3826, 9.6446, 1.8418, 0.6823, 6.2478, 7.3614)


def block(name: str, *lines: str) -> str:
    """A message field, on one line if that is short."""
    flat = f"{name} {{ {' '.join(lines)} }}"
    if len(flat) <= 110 and "\n" not in flat and name != "layer":
        return flat
    return "\n".join([f"{name} {{", *(f"  {line}" for text in lines for line in text.splitlines()), "}"])


class Net:
    """A net under construction. Each method adds layers, and returns the name of the blob that they end in."""

    def __init__(self, name: str, deploy: bool) -> None:
        self.deploy = deploy
        self.parts = ["# Written by models/generate.py.", f'name: "{name}"']

    def text(self) -> str:
        return "\n".join(self.parts) + "\n"

    def layer(self, name: str, kind: str, bottoms: Sequence[str], *options: str, tops: Sequence[str] = ()) -> str:
        tops = tops or [name]
        wiring = [f'bottom: "{blob}"' for blob in bottoms] + [f'top: "{blob}"' for blob in tops]
        self.parts.append(block("layer", f'name: "{name}"', f'type: "{kind}"', *wiring, *options))
        return tops[0]

    def input(self, *shape: int, tops: Sequence[str] = ("data",)) -> str:
        dims = block("shape", *(f"dim: {size}" for size in shape))
        return self.layer("data", "Input", [], block("input_param", dims), tops=tops)

    def source(self, kind: str, phase: str, *options: str, tops: Sequence[str] = ("data", "label")) -> str:
        return self.layer("data", kind, [], f"include {{ phase: {phase} }}", *options, tops=tops)

    def lmdb(self, phase: str, path: str, batch: int, transform: Sequence[str], shuffle: bool = False) -> str:
        fields = [f'source: "{path}"', "backend: LMDB", f"batch_size: {batch}"] + ["shuffle: true"] * shuffle
        return self.source("Data", phase, block("transform_param", *transform), block("data_param", *fields))

    def conv(
        self,
        name: str,
        x: str,
        outputs: int,
        kernel: int,
        stride: int = 1,
        bias: bool = True,
        rates: Sequence[str] = (),
    ) -> str:
        """Padded so that only the stride changes the size."""
        fields = [f"num_output: {outputs}", f"kernel_size: {kernel}"]
        fields += [f"pad: {kernel // 2}"] * (kernel > 1) + [f"stride: {stride}"] * (stride > 1)
        fields += ["bias_term: false"] * (not bias)
        return self.layer(name, "Convolution", [x], *rates, block("convolution_param", *fields, MSRA))

    def conv_bn(self, name: str, x: str, outputs: int, kernel: int, stride: int = 1, gain: int = 1) -> str:
        x = self.conv(name, x, outputs, kernel, stride, bias=False)
        self.layer(f"{name}_bn", "BatchNorm", [x], "batch_norm_param { moving_average_fraction: 0.95 }", tops=[x])
        scale = block("scale_param", "bias_term: true", f"filler {{ value: {gain} }}")
        return self.layer(f"{name}_scale", "Scale", [x], *["param { decay_mult: 0 }"] * 2, scale, tops=[x])

    def relu(self, x: str) -> str:
        return self.layer(f"{x}_relu", "ReLU", [x], tops=[x])

    def max_pool(self, name: str, x: str, kernel: int = 2, tops: Sequence[str] = ()) -> str:
        window = block("pooling_param", "pool: MAX", f"kernel_size: {kernel}", "stride: 2")
        return self.layer(name, "Pooling", [x], window, tops=tops)

    def pooled_scores(self, x: str, classes: int) -> str:
        x = self.layer("pool", "Pooling", [x], "pooling_param { pool: AVE global_pooling: true }")
        fields = (f"num_output: {classes}", 'weight_filler { type: "gaussian" std: 0.01 }')
        return self.layer("scores", "InnerProduct", [x], block("inner_product_param", *fields))

    def classify(
        self, scores: str, axis: int = 1, ignore_label: int | None = None, weights: Sequence[float] = ()
    ) -> None:
        """Probabilities in a deploy file; otherwise accuracy and loss."""
        along = [f"axis: {axis}"] * (axis != 1)
        ignoring = [f"ignore_label: {ignore_label}"] * (ignore_label is not None)

        def given(name: str, fields: Sequence[str]) -> list[str]:
            return [block(name, *fields)] if fields else []

        softmax = given("softmax_param", along)
        if self.deploy:
            self.layer("prob", "Softmax", [scores], *softmax)
            return
        bottoms = [scores, "label"]
        self.layer(
            "accuracy", "Accuracy", bottoms, "include { phase: TEST }", *given("accuracy_param", along + ignoring)
        )
        balance = ["weight_by_label_freqs: true", f"class_weighting: {list(weights)}"] * bool(weights)
        self.layer("loss", "SoftmaxWithLoss", bottoms, *softmax, *given("loss_param", ignoring + balance))


def lenet(net: Net) -> None:
    if net.deploy:
        x = net.input(1, 1, 28, 28)
    else:
        net.lmdb("TRAIN", "data/fashion-mnist/train_lmdb", 64, [BYTE_SCALE])
        x = net.lmdb("TEST", "data/fashion-mnist/test_lmdb", 100, [BYTE_SCALE])
    for level, outputs in ((1, 20), (2, 50)):
        fields = block("convolution_param", f"num_output: {outputs}", "kernel_size: 5", XAVIER)
        x = net.max_pool(f"pool{level}", net.layer(f"conv{level}", "Convolution", [x], *BIAS_RATES, fields))
    x = net.layer("ip1", "InnerProduct", [x], *BIAS_RATES, block("inner_product_param", "num_output: 500", XAVIER))
    x = net.relu(x)
    x = net.layer("ip2", "InnerProduct", [x], *BIAS_RATES, block("inner_product_param", "num_output: 10", XAVIER))
    net.classify(x)


def cifar_cnn(net: Net) -> None:
    if net.deploy:
        x = net.input(1, 3, 32, 32)
    else:
        normalize = ["mean_value: 121", "scale: 0.015625"]
        augment = ["crop_padding: 4", "mirror: true"]
        net.lmdb("TRAIN", "data/cifar10/cifar10_train_lmdb", 128, normalize + augment, shuffle=True)
        x = net.lmdb("TEST", "data/cifar10/cifar10_test_lmdb", 100, normalize)
    for level, width in enumerate((32, 64, 128), start=1):
        for part in "ab":
            x = net.relu(net.conv_bn(f"conv{level}{part}", x, width, 3))
        x = net.max_pool(f"pool{level}", x)
    net.classify(net.pooled_scores(x, 10))


def residual_block(net: Net, name: str, x: str, convs: Sequence[tuple[int, int, int]], projects: bool) -> str:
    """`convs` are (outputs, kernel, stride). The last starts with no gain, so that the block starts as its shortcut."""
    shortcut = x
    if projects:
        shortcut = net.conv_bn(f"{name}_shortcut", x, convs[-1][0], 1, max(stride for _, _, stride in convs))
    for number, shape in enumerate(convs[:-1], start=1):
        x = net.relu(net.conv_bn(f"{name}_conv{number}", x, *shape))
    x = net.conv_bn(f"{name}_conv{len(convs)}", x, *convs[-1], gain=0)
    return net.relu(net.layer(name, "Eltwise", [shortcut, x]))


def fashion_resnet(net: Net) -> None:
    if net.deploy:
        x = net.input(1, 1, 28, 28)
    else:
        normalize = ["mean_value: 73", "scale: 0.011"]
        augment = ["crop_padding: 2", "mirror: true"]
        net.lmdb("TRAIN", "data/fashion-mnist/train_lmdb", 128, normalize + augment, shuffle=True)
        x = net.lmdb("TEST", "data/fashion-mnist/test_lmdb", 100, normalize)
    x = net.relu(net.conv_bn("conv1", x, 64, 3))
    for stage, width in enumerate((64, 128, 256), start=2):
        for part in "ab":
            shrinks = part == "a" and stage > 2
            convs = [(width, 3, 2 if shrinks else 1), (width, 3, 1)]
            x = residual_block(net, f"res{stage}{part}", x, convs, projects=shrinks)
    net.classify(net.pooled_scores(x, 10))


def resnet50(net: Net) -> None:
    if net.deploy:
        x = net.input(1, 3, 224, 224)
    else:
        common = ["mean_value: 104", "mean_value: 117", "mean_value: 123", "scale: 0.017", "crop_size: 224"]
        augment = ["random_resized_crop {}", "mirror: true"]
        net.lmdb("TRAIN", "data/imagenet/train_lmdb", 128, common + augment, shuffle=True)
        x = net.lmdb("TEST", "data/imagenet/val_lmdb", 100, common)
    x = net.max_pool("pool1", net.relu(net.conv_bn("conv1", x, 64, 7, 2)), kernel=3)
    for stage, (width, parts) in enumerate(((64, "abc"), (128, "abcd"), (256, "abcdef"), (512, "abc")), start=2):
        for part in parts:
            convs = [(width, 1, 1), (width, 3, 2 if part == "a" and stage > 2 else 1), (4 * width, 1, 1)]
            x = residual_block(net, f"res{stage}{part}", x, convs, projects=part == "a")
    net.classify(net.pooled_scores(x, 1000))


def segnet_basic(net: Net) -> None:
    rates = ("param { lr_mult: 1 }", "param { lr_mult: 2 decay_mult: 0 }")

    def conv_bn(name: str, x: str) -> str:
        x = net.conv(name, x, 64, 7, rates=rates)
        fields = ["scale_filler { value: 1 }"] + ["bn_mode: INFERENCE"] * net.deploy
        return net.layer(f"{name}_bn", "BN", [x], block("bn_param", *fields), tops=[x])

    def pairs(phase: str, name: str) -> str:
        fields = [f'source: "data/camvid/{name}.txt"', 'root_folder: "data/camvid/"', "batch_size: 4"]
        fields += ["shuffle: true"] * (phase == "TRAIN")
        return net.source("DenseImageData", phase, block("dense_image_data_param", *fields))

    if net.deploy:
        x = net.input(1, 3, 360, 480)
    else:
        pairs("TRAIN", "train")
        x = pairs("TEST", "test")
    x = net.layer("norm", "LRN", [x], "lrn_param { local_size: 5 alpha: 0.0001 beta: 0.75 }")
    for level in (1, 2, 3, 4):
        x = net.relu(conv_bn(f"conv{level}", x))
        x = net.max_pool(f"pool{level}", x, tops=[f"pool{level}", f"pool{level}_mask"])
    for level in (4, 3, 2, 1):
        # 360 rows halve to 45, which the last pooling rounds up to 23.
        size = block("upsample_param", "scale: 2", *["pad_out_h: true"] * (level == 4))
        x = conv_bn(f"conv_decode{level}", net.layer(f"upsample{level}", "Upsample", [x, f"pool{level}_mask"], size))
    net.classify(net.conv("conv_classifier", x, 11, 1, rates=rates), ignore_label=11, weights=CAMVID_WEIGHTS)


def char_lstm(net: Net) -> None:
    if net.deploy:
        x = net.input(1, 1, tops=["data", "cont"])
    else:
        for phase, name in (("TRAIN", "train"), ("TEST", "test")):
            steps = block("hdf5_data_param", f'source: "data/text/{name}.txt"', "batch_size: 64")
            x = net.source("HDF5Data", phase, steps, tops=["data", "cont", "label"])
    fields = ("input_dim: 256", "num_output: 64", "bias_term: false", 'weight_filler { type: "gaussian" }')
    x = net.layer("embed", "Embed", [x], block("embed_param", *fields))
    for level in (1, 2):
        x = net.layer(f"lstm{level}", "LSTM", [x, "cont"], block("recurrent_param", "num_output: 512", XAVIER))
    x = net.layer("scores", "InnerProduct", [x], block("inner_product_param", "num_output: 256", "axis: 2", XAVIER))
    net.classify(x, axis=2)


def ssd_bccd(net: Net) -> None:
    height, width, classes = 384, 512, 4

    def annotated(phase: str, name: str, batch: int, augment: Sequence[str] = (), samplers: Sequence[str] = ()) -> str:
        normalize = ["mean_value: 182", "mean_value: 177", "mean_value: 188", "scale: 0.05"]
        transform = [*normalize, f"resize_param {{ height: {height} width: {width} }}", *augment]
        fields = [f'source: "data/bccd/{name}_lmdb"', "backend: LMDB", f"batch_size: {batch}"]
        fields += ["shuffle: true"] * (phase == "TRAIN")
        boxes = block("annotated_data_param", *samplers, 'label_map_file: "models/ssd_bccd/labelmap.prototxt"')
        return net.source(
            "AnnotatedData", phase, block("transform_param", *transform), block("data_param", *fields), boxes
        )

    if net.deploy:
        x = net.input(1, 3, height, width)
    else:
        # A microscope shows cells at one size and in one stain, so this is milder than SSD's usual augmentation.
        distort = block(
            "distort_param",
            "brightness_prob: 0.5 brightness_delta: 20",
            "contrast_prob: 0.5 contrast_lower: 0.85 contrast_upper: 1.15",
            "saturation_prob: 0.5 saturation_lower: 0.7 saturation_upper: 1.3",
        )
        expand = "expand_param { prob: 0.5 max_expand_ratio: 1.4 }"
        window = "sampler { min_scale: 0.7 max_scale: 1 min_aspect_ratio: 0.85 max_aspect_ratio: 1.18 }"
        samplers = [block("batch_sampler", "max_sample: 1"), block("batch_sampler", window, "max_sample: 3")]
        augment = ["mirror: true", "vertical_flip: true", distort, expand, "emit_constraint { emit_type: CENTER }"]
        annotated("TRAIN", "trainval", 32, augment, samplers)
        x = annotated("TEST", "test", 8)

    # The priors of the three heads have the sizes of platelets, red cells and white cells.
    stages = [(32, 1, []), (64, 2, []), (128, 4, [24, 34, 48]), (256, 3, [66, 84, 104]), (256, 3, [130, 170, 220])]
    parts: dict[str, list[str]] = {"loc": [], "conf": [], "priors": []}
    for level, (outputs, depth, sizes) in enumerate(stages, start=1):
        for number in range(1, depth + 1):
            x = net.relu(net.conv_bn(f"conv{level}_{number}", x, outputs, 3, 2 if number == 1 else 1))
        if not sizes:
            continue
        for kind, numbers in (("loc", 4), ("conf", classes)):
            fields = [f"num_output: {len(sizes) * numbers}", "kernel_size: 3", "pad: 1"]
            filler = 'weight_filler { type: "gaussian" std: 0.01 }'
            y = net.layer(f"{kind}{level}", "Convolution", [x], block("convolution_param", *fields, filler))
            y = net.layer(f"{y}_last", "Permute", [y], "permute_param { order: [0, 2, 3, 1] }")
            parts[kind].append(net.layer(f"{kind}{level}_flat", "Flatten", [y]))
        priors = block("prior_box_param", f"min_size: {sizes}", "variance: [0.1, 0.1, 0.2, 0.2]")
        parts["priors"].append(net.layer(f"priors{level}", "PriorBox", [x, "data"], priors))
    for kind, blobs in parts.items():
        net.layer(kind, "Concat", blobs, f"concat_param {{ axis: {2 if kind == 'priors' else 1} }}")

    coding = [f"num_classes: {classes}", "code_type: CENTER_SIZE"]
    testing = ["include { phase: TEST }"] * (not net.deploy)
    if not net.deploy:
        loss = block("multibox_loss_param", *coding)
        net.layer("loss", "MultiBoxLoss", [*parts, "label"], "include { phase: TRAIN }", loss)
    rows = f"reshape_param {{ shape {{ dim: 0 dim: -1 dim: {classes} }} }}"
    x = net.layer("conf_rows", "Reshape", ["conf"], *testing, rows)
    x = net.layer("prob_rows", "Softmax", [x], *testing, "softmax_param { axis: 2 }")
    x = net.layer("prob", "Flatten", [x], *testing)
    choice = ["confidence_threshold: 0.01", "nms_param { nms_threshold: 0.45 top_k: 400 }", "keep_top_k: 200"]
    output = block("detection_output_param", *coding, *choice)
    x = net.layer("detections", "DetectionOutput", ["loc", x, "priors"], *testing, output)
    if not net.deploy:
        net.layer(
            "detection_eval", "DetectionEvaluate", [x, "label"], *testing, block("detection_evaluate_param", coding[0])
        )


MODELS: list[Callable[[Net], None]] = [lenet, cifar_cnn, fashion_resnet, resnet50, segnet_basic, char_lstm, ssd_bccd]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent, help="the folder of the models' folders")
    output = parser.parse_args().output
    for model in MODELS:
        folder = output / model.__name__
        folder.mkdir(parents=True, exist_ok=True)
        for name, deploy in (("train_test", False), ("deploy", True)):
            net = Net(model.__name__, deploy)
            model(net)
            (folder / f"{name}.prototxt").write_text(net.text())


if __name__ == "__main__":
    main()
