"""A solver's net needs no loss: the script leaves a gradient in the output. share_weights lends the result."""

from kit import BODY, FORCE, feed, fill, make_solver, moved, normal, note, source, weights

import caffe

solver = make_solver("momentum: 0.5", FORCE, source("data", 2, 3, 4, 4), BODY)
net, start = solver.net, weights(solver.net)
twin = fill(caffe.Net("net.prototxt", caffe.TEST), "twin")
solver.share_weights(twin)
feed(net, "x")
net.blobs["fc2"].diff[...] = normal("dy", 2, 3)
solver.step(2)
note("the output's diff stays", net.blobs["fc2"].diff)
note("moved", moved(net, start))
note("the twin follows", twin.forward(data=normal("y", 2, 3, 4, 4)))
