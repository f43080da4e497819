"""Times Cortado beside its peers on the CPU, for docs/performance.md. It needs torchvision, onnx and onnxruntime.

    python3 scripts/benchmark_cpu.py train [NET...]      nets of bench/nets, against eager and compiled PyTorch
    python3 scripts/benchmark_cpu.py predict [NET...]    any of torchvision's classifiers, against ONNX Runtime

The two sides take turns, and each figure is the median of its turns.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import torchvision

SCRIPTS = Path(__file__).resolve().parent
NETS = ["resnet50", "mobilenet_v2", "efficientnet_b0", "densenet121", "shufflenet_v2", "vgg16"]
TORCHVISION_NAMES = {"shufflenet_v2": "shufflenet_v2_x1_0"}
BATCH, SIDE, IMAGES = 8, 224, 40

# Returns the milliseconds of one step or image.
Timer = Callable[[], float]


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        work()
        times.append(1e3 * (time.perf_counter() - began))
    return statistics.median(times[1:])


def torch_model(net: str) -> Any:
    torch.manual_seed(0)
    return torchvision.models.get_model(TORCHVISION_NAMES.get(net, net))


def training_timers(binary: Path, net: str) -> tuple[Timer, list[Timer]]:
    def own() -> float:
        command = [str(SCRIPTS / "benchmark"), f"--binary={binary}", "--gpu=none", f"--batch_size={BATCH}", net]
        return float(subprocess.check_output(command, text=True).splitlines()[1].split()[1])

    model = torch_model(net).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5, momentum=0.9, weight_decay=5e-4, fused=True)
    images = torch.randn(BATCH, 3, SIDE, SIDE).to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (BATCH,))

    def step(forward: Any) -> None:
        torch.nn.functional.cross_entropy(forward(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    torch.compiler.reset()
    return own, [partial(milliseconds, partial(step, form), 4) for form in (model, torch.compile(model, dynamic=False))]


def prediction_timers(binary: Path, net: str) -> tuple[Timer, list[Timer]]:
    """Cortado's time includes reading each image and printing its classes. The peer is given a ready array."""
    pixels = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8)
    array = pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C")
    Path("image.ppm").write_bytes(f"P6 {SIDE} {SIDE} 255\n".encode() + pixels.tobytes())
    Path("images.txt").write_text("image.ppm\n" * IMAGES)
    model = torch.nn.Sequential(torch_model(net), torch.nn.Softmax(1))
    # Without statistics of their own, a fresh net's activations shrink to denormal numbers, which are slow.
    for _ in range(30):
        model.requires_grad_(False)(torch.from_numpy(array).expand(2, -1, -1, -1))
    torch.onnx.export(model.eval(), (torch.from_numpy(array),), f"{net}.onnx", input_names=["x"], dynamo=False)
    subprocess.run([binary, "import", f"--model={net}.onnx", f"--output={net}"], check=True, capture_output=True)

    def own() -> float:
        files = [f"--model={net}.prototxt", f"--weights={net}.caffemodel", "images.txt"]
        command = ["stdbuf", "-oL", str(binary), "predict", *files, "--gpu=none", "--batch_size=1", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            printed = [time.perf_counter() for _ in process.stdout or []]
        if process.returncode != 0 or len(printed) != IMAGES:
            raise SystemExit(f"predict failed on {net}")
        return 1e3 * float(np.median(np.diff(printed)))

    def peer() -> float:
        # A session's threads spin on after a run, so it does not outlive its turn.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        session = onnxruntime.InferenceSession(f"{net}.onnx", options)
        return milliseconds(lambda: session.run(None, {"x": array}), IMAGES)

    return own, [peer]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["train", "predict"])
    parser.add_argument("nets", nargs="*", metavar="NET", default=NETS, help=f"default: {', '.join(NETS)}")
    parser.add_argument("--binary", type=Path, default=SCRIPTS.parent / "build/tools/cortado")
    arguments = parser.parse_args()
    binary, trains = arguments.binary.resolve(), arguments.job == "train"
    columns = ["ms", *(["eager", "compiled"] if trains else ["ONNX Runtime"]), "speed"]
    print(f"{'net':20}{''.join(f'{column:>14}' for column in columns)}")
    speeds = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for net in arguments.nets:
            own, peers = (training_timers if trains else prediction_timers)(binary, net)
            turns = [[timer() for timer in (own, *peers)] for _ in range(3 if trains else 9)]
            times = [statistics.median(side) for side in zip(*turns, strict=True)]
            speeds.append(min(times[1:]) / times[0])
            print(f"{net:20}{''.join(f'{figure:14.2f}' for figure in (*times, speeds[-1]))}", flush=True)
    print(f"Geometric mean of the speeds: {statistics.geometric_mean(speeds):.2f}")


if __name__ == "__main__":
    main()
