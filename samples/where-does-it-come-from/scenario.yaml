title: Where does this number come from?
about: >-
  Double-click a number in the inspector to walk back through the sums, slices and gathers that made it, from rank to rank.
sketch: |
  x = input([4, 4])
  w1 = parameter([4, 4])
  w2 = parameter([4, 2])
  h = matmul(x, w1)
  a = tanh(h)
  y = matmul(a, w2)
  out = sigmoid(y)
meshes:
  pair: {ranks: [0, 1], axes: [p]}
shard:
  x: {mesh: pair, spec: [p, null]}
  h: {mesh: pair, spec: [p, null]}
  a: {mesh: pair, spec: [null, p]}
  w2: {mesh: pair, spec: [p, null]}
  out: {mesh: pair, spec: [null, null]}
fetch: [out]
