title: "Why is: this #1 slow?"
about: |
  Two lines,
  and 中文.
paddle: 2.10
ranks:
  1-2: {program: ../other.json, sources: lines.json, groups: {12: [2, 0-1]}, group_order: [12], stage: 1}
  0:
    sketch: |
      x = input([4])
      y = relu(x)
    startup: start up.pdmodel
one_device: {program: main.pdmodel}
parameters: parameters.npz
feeds: feeds.npz
steps: 3
fetch: [y, "%24", x@GRAD]
seed: 18446744073709551615
cluster: a100
fidelity: shapes
jitter: 0.02
corrected: true
assume: {batch_size: 8, length: 16, shapes: {x: [2, 4]}, conditions: {c: false}, turns: {more: 3}, ranks: 4, rank: 1}
meshes:
  second: {ranks: [[0, 1], [2, 3]], axes: [dp, mp]}
  first: [4-5]
shard:
  x: {mesh: second, spec: [dp, null], partial: {mp: max}}
  y: {mesh: second, spec: [], mean_over: [dp]}
place:
  - {block: 1, ops: [0, 2-3], mesh: first, specs: {x: [None, d0]}}
recompute:
  - {ops: [3, 4]}
checkpoints: [h]
pipeline: {schedule: FThenB, micro_batches: 4}
train: {loss: y, optimizer: AdamW, learning_rate: 1e-3, clip_norm: 1}
data_parallel: 2
accumulate: 5
zero: 1
planner: cheapest
