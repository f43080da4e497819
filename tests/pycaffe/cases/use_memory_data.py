"""MemoryData walks round the caller's arrays, which it does not copy."""

import gc

import numpy as np
from kit import BODY, LOSS, labels, layer, make_solver, moved, normal, note, raises, shapes, weights

memory = "memory_data_param { batch_size: 2 channels: 3 height: 4 width: 4 }"
solver = make_solver("", layer("MemoryData", "feed", "", "data label", memory), BODY, LOSS)
net, start = solver.net, weights(solver.net)
x, y = normal("x", 6, 3, 4, 4), np.float32([0, 1, 2, 1, 0, 2])
note("shapes", [shapes(net)[:2], net.inputs])
note("float64", raises(RuntimeError, net.set_input_arrays, x.astype(float), y))
note("part of a batch", raises(RuntimeError, net.set_input_arrays, x[:3], y[:3]))
note("other lengths", raises(RuntimeError, net.set_input_arrays, x, y[:4]))
note("other size", raises(RuntimeError, net.set_input_arrays, normal("z", 6, 3, 4, 5), y))
net.set_input_arrays(x, y)
for turn in range(4):
    note(f"pass {turn}", net.forward(blobs=["label"]))
x[2:4] = 0
note("after an edit of the array", net.forward())
net.set_input_arrays(normal("new", 4, 3, 4, 4), labels("new", 3, 4, 1, 1, 1))
gc.collect()
solver.step(3)
note("trained", [net.blobs["label"].data, moved(net, start)["fc2"]])
