"""A step clears the parameters' diffs first, and leaves in them what it took off the weights."""

from kit import TRAINING, feed, gradients, make_solver, moved, note, weights

solver = make_solver("momentum: 0.9 weight_decay: 0.1 iter_size: 2 clip_gradients: 0.5", TRAINING)
net = solver.net
for turn in range(2):
    feed(net, turn)
    net.forward()
    net.backward()
    net.params["fc2"][1].diff[...] += 100
    start = weights(net)
    solver.step(1)
    note(f"moved {turn}", moved(net, start)["fc2"])
    note(f"diffs {turn}", gradients(net)["fc2"])
net.forward()
net.backward()
note("a backward pass by hand adds to them", gradients(net)["fc2"])
