title: Why does the loss look fine when the gradients are not?
about: >-
  The ranks sum their gradients and never divide by two. Adam hides that from the loss, and the check of the gradients finds it.
one_device: {program: main.pdmodel, startup: startup.pdmodel}
ranks:
  0: {program: rank0.pdmodel, startup: rank0.startup.pdmodel, groups: {12: [0, 2], 13: [0, 1]}}
  1: {program: rank1.pdmodel, startup: rank1.startup.pdmodel, groups: {12: [1, 3], 13: [0, 1]}}
  2: {program: rank2.pdmodel, startup: rank2.startup.pdmodel, groups: {12: [0, 2], 13: [2, 3]}}
  3: {program: rank3.pdmodel, startup: rank3.startup.pdmodel, groups: {12: [1, 3], 13: [2, 3]}}
parameters: parameters.npz
feeds: feeds.npz
steps: 3
fetch: [mean_0.tmp_0]
meshes:
  all: {ranks: [[0, 1], [2, 3]], axes: [dp, mp]}
shard:
  x: {mesh: all, spec: [dp, null]}
  label: {mesh: all, spec: [dp, null]}
  linear_0.b_0: {mesh: all, spec: [mp]}
  linear_0.w_0: {mesh: all, spec: [null, mp]}
  linear_2.b_0: {mesh: all, spec: [null]}
  linear_2.w_0: {mesh: all, spec: [mp, null]}
  mean_0.tmp_0: {mesh: all, spec: [], mean_over: [dp]}
