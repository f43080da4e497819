"""A solver's class picks the rule, whatever the file says. get_solver follows the file."""

from kit import TRAINING, feed, fill, moved, note, raises, solver_file, weights

import caffe

RULES = [
    ("SGD", "momentum: 0.9"),
    ("Nesterov", "momentum: 0.9"),
    ("AdaGrad", "delta: 0.01"),
    ("RMSProp", "delta: 0.01 rms_decay: 0.9"),
    ("AdaDelta", "delta: 0.01 momentum: 0.9"),
    ("Adam", "delta: 0.01 momentum: 0.8 momentum2: 0.9"),
]


def train(solver):
    start = weights(fill(solver.net))
    for turn in range(3):
        feed(solver.net, turn)
        solver.step(1)
    return moved(solver.net, start)["fc2"]


for rule, settings in RULES:
    kind = getattr(caffe, rule + "Solver")
    settings += " base_lr: 0.02 weight_decay: 0.01"
    note(rule + " by class", train(kind(solver_file(settings, TRAINING))))
    solver = caffe.get_solver(solver_file(settings + f' type: "{rule}"', TRAINING))
    note(rule + " by file", [isinstance(solver, kind), train(solver)])
note("SGDSolver on an Adam file", train(caffe.SGDSolver("solver.prototxt")))
note("old solver_type", train(caffe.get_solver(solver_file("solver_type: NESTEROV momentum: 0.5", TRAINING))))
note("iter is read only", raises(AttributeError, setattr, solver, "iter", 0))
