"""On the CPU, an old array is live with no new look at the blob."""

from kit import DEPLOY, FORCE, make_net, normal, note

import caffe

caffe.set_mode_cpu()
net = make_net(FORCE, DEPLOY)
data, hidden, weight = net.blobs["data"].data, net.blobs["fc1"].data, net.params["fc2"][0].data
seed, slope = net.blobs["prob"].diff, net.blobs["data"].diff
for turn in range(3):
    data[...] = normal(turn, 2, 3, 4, 4)
    weight *= 1.5
    seed[...] = normal(("dy", turn), 2, 3)
    net.forward()
    net.backward()
    note(f"turn {turn}", [hidden, slope[0, 0]])
