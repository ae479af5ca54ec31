title: Why does this layer move so many bytes?
about: >
  Two ops disagree about the hidden tensor, so Paddle gathers all of it and then slices half of it away. Open
  Reshard to step through the tiles, and click a placement to make the move cheaper.
sketch: |
  x = input([64, 128])
  w1 = parameter([128, 256])
  w2 = parameter([256, 128])
  h = matmul(x, w1)
  a = relu(h)
  y = matmul(a, w2)
  loss = mean(y)
meshes:
  grid: {ranks: [[0, 1], [2, 3]], axes: [dp, mp]}
shard:
  x: {mesh: grid, spec: [dp, null]}
  w1: {mesh: grid, spec: [null, mp]}
  w2: {mesh: grid, spec: [dp, null]}
  h: {mesh: grid, spec: [dp, mp]}
  y: {mesh: grid, spec: [null, null]}
place:
  - {block: 0, ops: [4], mesh: grid, specs: {h: [null, dp]}}
cluster: two-hosts.yaml
fetch: [loss]
