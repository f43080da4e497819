"""solve runs up to max_iter from wherever the solver stands, and writes snapshots."""

from kit import TRAINING, feed, files, make_solver, moved, note, weights

import caffe

solver = make_solver('max_iter: 5 snapshot: 2 display: 5 momentum: 0.9 lr_policy: "poly" power: 1', TRAINING)
start = weights(solver.net)
feed(solver.net, "x")
solver.step(2)
note("step writes snapshots too", files("snap"))
note("solve", [solver.solve(), solver.iter, solver.param.display, files("snap")])
note("moved", moved(solver.net, start)["fc2"])
note("display divides max_iter, so the loss is that of the last weights", solver.net.blobs["loss"].data)
note("the last snapshot", moved(caffe.Net("net.prototxt", "snap_iter_5.caffemodel", caffe.TEST), start)["fc2"])
again = caffe.get_solver("solver.prototxt")
feed(again.net, "x")
again.solve("snap_iter_2.solverstate")
note("resumed", [again.iter, moved(again.net, start)["fc2"]])
quiet = make_solver('max_iter: 1 snapshot_after_train: false snapshot_prefix: "quiet"', TRAINING)
quiet.solve()
note("snapshot_after_train is off", [quiet.iter, files("quiet")])
