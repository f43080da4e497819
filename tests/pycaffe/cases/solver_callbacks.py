"""on_start may feed the net. on_gradients_ready sees raw sums over iter_size, and may change them."""

from kit import TRAINING, feed, gradients, make_solver, moved, normal, note, raises, weights

solver = make_solver("iter_size: 2 weight_decay: 0.1 momentum: 0.5", TRAINING)
net, start, events = solver.net, weights(solver.net), []


def on_start():
    events.append(f"start {solver.iter}")
    feed(net, solver.iter)


def on_gradients_ready():
    events.append(f"ready {solver.iter}")
    note(f"seen at {solver.iter}", [net.blobs["loss"].data, gradients(net)["fc2"][1]])
    net.params["conv1"][0].diff[...] = 0
    net.params["fc2"][1].diff[...] += normal(solver.iter, 3)


solver.add_callback(on_start, on_gradients_ready)
solver.add_callback(lambda: events.append("second start"), lambda: events.append("second ready"))
net.after_backward(lambda index: index == 2 and events.append("pass"))
solver.step(2)
note("order", events)
note("moved", moved(net, start))
solver.add_callback(lambda: 1 / 0, lambda: None)
note("an exception stops the step", [raises(ZeroDivisionError, solver.step, 5), solver.iter])
