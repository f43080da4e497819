"""restore brings back the count, the weights and the history, into the same buffers."""

from kit import TRAINING, feed, files, make_solver, moved, note, weights

import caffe


def train(solver, steps):
    for _ in range(steps):
        feed(solver.net, solver.iter)
        solver.step(1)


for name, settings in [
    ("sgd", 'momentum: 0.9 lr_policy: "multistep" stepvalue: 1 stepvalue: 3 gamma: 0.5'),
    ("adam", 'type: "Adam" base_lr: 0.02 momentum: 0.9 delta: 0.01 snapshot_format: HDF5'),
]:
    solver = make_solver(settings + f' snapshot_prefix: "{name}"', TRAINING)
    start, bias = weights(solver.net), solver.net.params["fc2"][1].data
    train(solver, 2)
    note(name + " files", [solver.snapshot(), files(name)])
    state = files(name)[-1]
    train(solver, 2)
    note(name + " unbroken", moved(solver.net, start)["fc2"])
    solver.restore(state)
    _ = solver.net.params["fc2"][1].data  # On a GPU, Caffe brings the buffer up to date here.
    note(name + " rolled back", [solver.iter, bias])
    for how, each in [("same solver", solver), ("new solver", caffe.get_solver("solver.prototxt"))]:
        each.restore(state)
        train(each, 2)
        note(name + " " + how, [each.iter, moved(each.net, start)["fc2"]])
