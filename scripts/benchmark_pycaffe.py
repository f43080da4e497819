"""Times the caffe package on resnet50 in bf16 on GPU 0, for docs/performance.md. It needs PyTorch, as the peer.

python3 scripts/benchmark_pycaffe.py [step|python_data|torch_data|forward|new_size ...]
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format

import caffe
from caffe.proto import caffe_pb2

NET = Path(__file__).resolve().parents[1] / "bench/nets/resnet50.prototxt"
IMAGES = np.random.default_rng(0).standard_normal((128, 3, 224, 224), dtype=np.float32)
LABELS = np.arange(128, dtype=np.float32)


class ReadyBatch(caffe.Layer):
    def reshape(self, bottom: Any, top: Any) -> None:
        top[0].reshape(*IMAGES.shape)
        top[1].reshape(*LABELS.shape)

    def forward(self, bottom: Any, top: Any) -> None:
        top[0].data[...] = IMAGES
        top[1].data[...] = LABELS


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(1e3 * (time.perf_counter() - began))
    return statistics.median(times)


def write_net(first_layer: str = "", last_layer: str = "") -> str:
    net = text_format.Parse(NET.read_text(), caffe_pb2.NetParameter())
    for index, text in [(0, first_layer), (-1, last_layer)]:
        if text:
            net.layer[index].CopyFrom(text_format.Parse(text, caffe_pb2.LayerParameter()))
    Path("net.prototxt").write_text(str(net))
    return "net.prototxt"


def time_steps(net: str, **options: Any) -> None:
    Path("solver.prototxt").write_text(
        f'net: "{net}" base_lr: 1e-5 lr_policy: "fixed" momentum: 0.9 weight_decay: 5e-4'
    )
    solver = caffe.get_solver("solver.prototxt", **options)
    for _ in range(2):  # a Program becomes a CUDA graph in its second run
        solver.step(6)
    each = milliseconds(lambda: solver.step(100), 1) / 100
    print(f"  {options}: {each:.2f} ms a step, {solver.net.allocated_bytes / 2**20:.0f} MiB")
    print(f"  {options}: step(1) takes {milliseconds(lambda: solver.step(1), 9):.2f} ms")


def step() -> None:
    time_steps(write_net(), keep_blobs=False)
    time_steps(write_net(), keep_blobs=True)


def torch_resnet() -> tuple[Any, Any]:
    import torch
    import torchvision

    torch.backends.cudnn.benchmark = True
    return torch, torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)


def python_data() -> None:
    source = 'python_param { module: "__main__" layer: "ReadyBatch" }'
    time_steps(write_net(f'name: "data" type: "Python" top: "data" top: "label" {source}'))
    copy = IMAGES.copy()
    print(f"  the layer's own copy: {milliseconds(lambda: np.copyto(copy, IMAGES), 5):.2f} ms")


def torch_data() -> None:
    torch, model = torch_resnet()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5, momentum=0.9, weight_decay=5e-4, fused=True)

    def torch_steps() -> None:
        for _ in range(10):
            images = torch.from_numpy(IMAGES).cuda(non_blocking=True).contiguous(memory_format=torch.channels_last)
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), torch.from_numpy(LABELS).cuda().long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()

    print(f"  eager PyTorch: {milliseconds(torch_steps, 3) / 10:.2f} ms a step")


def deploy_net() -> caffe.Net:
    source = 'name: "data" type: "Input" top: "data" input_param { shape { dim: 1 dim: 3 dim: 224 dim: 224 } }'
    return caffe.Net(write_net(source, 'name: "prob" type: "Softmax" bottom: "fc" top: "prob"'), caffe.TEST)


def classify(net: caffe.Net, side: int = 224) -> float:
    net.blobs["data"].reshape(1, 3, side, side)
    net.blobs["data"].data[...] = IMAGES[:1, :, :side, :side]
    return float(net.forward()["prob"].max())


def forward() -> None:
    net = deploy_net()
    print(f"  Cortado: {milliseconds(lambda: classify(net), 200):.3f} ms")
    torch, model = torch_resnet()
    model = model.eval().bfloat16()

    def torch_classify() -> float:
        with torch.inference_mode():
            image = torch.from_numpy(IMAGES[:1]).cuda().to(torch.bfloat16, memory_format=torch.channels_last)
            return float(model(image).float().softmax(1).cpu().numpy().max())

    print(f"  eager PyTorch: {milliseconds(torch_classify, 200):.3f} ms")


def new_size() -> None:
    for kernels in ["to be compiled", "compiled"]:
        net = deploy_net()
        classify(net)
        for side in [208, 192]:
            first, again = (milliseconds(lambda: classify(net, side), n) for n in (1, 5))  # noqa: B023
            print(f"  {side} pixels, kernels {kernels}: {first:.1f} ms, and then {again:.2f} ms")


def main() -> None:
    measures = {measure.__name__: measure for measure in [step, python_data, torch_data, forward, new_size]}
    caffe.init_log(1)
    caffe.set_mode_gpu()
    caffe.set_precision("bf16")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or measures:
            print(name, flush=True)
            measures[name]()


if __name__ == "__main__":
    main()
