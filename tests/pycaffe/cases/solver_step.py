"""step counts on past max_iter. Afterwards the blobs hold the last pass, from before its update."""

from kit import TRAINING, feed, files, make_solver, moved, note, weights

import caffe

solver = make_solver('max_iter: 3 momentum: 0.5 lr_policy: "step" stepsize: 2 gamma: 0.5', TRAINING)
net, start = solver.net, weights(solver.net)
note("at first", [solver.iter, isinstance(solver.iter, int), isinstance(net, caffe.Net), len(solver.test_nets)])
param = solver.param
note("param", [param.max_iter, param.display, param.layer_wise_reduce])
feed(net, "a")
note("no steps", [solver.step(0), solver.iter, moved(net, start)["fc2"][1]])
bias = net.params["fc2"][1].data
note("one step", [solver.step(1), solver.iter])
note("the pass before the update", {name: net.blobs[name].data for name in ("pool1", "fc2", "loss")})
note("its blob gradients", net.blobs["fc2"].diff)
note("a pass after the update", [net.forward(), solver.iter])
solver.step(4)
note("the same input four more times", [solver.iter, moved(solver.net, start)])
note("an old array follows", bias)
note("no snapshot", files("snap"))
