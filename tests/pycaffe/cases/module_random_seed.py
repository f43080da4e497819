"""A seed repeats fillers and dropout. Which numbers it gives is free."""

import numpy as np
from kit import layer, note, solver_file, source

import caffe

GAUSSIAN = 'inner_product_param { num_output: 40 weight_filler { type: "gaussian" } }'
parts = [source("data", 2, 30), layer("InnerProduct", "fc", "data", more=GAUSSIAN), layer("Dropout", "drop", "fc")]
solver_file("random_seed: 5", *parts)


def draws(net):
    net.blobs["data"].data[...] = 1
    return [net.params["fc"][0].data.copy()] + [net.forward()["drop"] == 0 for _ in range(2)]


def from_net(seed):
    if seed is not None:
        caffe.set_random_seed(seed)
    return draws(caffe.Net("net.prototxt", caffe.TRAIN))


def from_solver(seed):
    caffe.set_random_seed(seed)
    return draws(caffe.get_solver("solver.prototxt").net)


def same(first, second):
    return [np.array_equal(a, b) for a, b in zip(first, second)]


first, following = from_net(1), from_net(None)
note("same seed", same(first, from_net(1)))
note("the net after it repeats too", same(following, from_net(None)))
note("two nets from one seeding", same(first, following))
note("other seed", same(first, from_net(2)))
note("two passes", np.array_equal(first[1], first[2]))
note("the solver's own seed wins", same(from_solver(1), from_solver(2)))
