title: Where do the ranks exchange data in one training step?
about: >
  Three annotations split a network over a 2x2 mesh. Look for the all_reduce along mp, and for ZeRO's reduce_scatter
  and all_gather along dp.
sketch: |
  x = input([64, 16])
  label = input([64, 4])
  w1 = parameter([16, 32])
  w2 = parameter([32, 4])
  hidden = tanh(matmul(x, w1))
  y = matmul(hidden, w2)
  loss = mean(square(subtract(y, label)))
train: {optimizer: adam, learning_rate: 0.1}
zero: 1
meshes:
  all: {ranks: [[0, 1], [2, 3]], axes: [dp, mp]}
shard:
  x: {spec: [dp, null]}
  w1: {spec: [null, mp]}
  w2: {spec: [mp, null]}
steps: 3
fetch: [loss]
