title: Why is the output wrong on two ranks?
about: >-
  A bias is added before the all-reduce, so it counts twice. The finding leads to the first value that differs from one device.
ranks:
  0-1:
    sketch: |
      x = input([2, 2])
      w = parameter([2, 3])
      b = parameter([3])
      y = matmul(x, w)
      z = add(y, b)
      out = all_reduce(z, group=[0, 1])
one_device:
  sketch: |
    x = input([2, 4])
    w = parameter([4, 3])
    b = parameter([3])
    y = matmul(x, w)
    out = add(y, b)
meshes:
  all: {ranks: [0, 1], axes: [mp]}
shard:
  x: {mesh: all, spec: [null, mp]}
  w: {mesh: all, spec: [mp, null]}
  b: {mesh: all, spec: [null]}
  y: {mesh: all, spec: [null, null], partial: {mp: sum}}
  out: {mesh: all, spec: [null, null]}
