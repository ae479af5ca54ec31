title: Where is this NaN born?
about: >-
  The loss is NaN on both ranks, but it starts as one Inf on one of them. The window opens on that element: follow it back, or add the breakpoint "nan or inf" and run to the others.
ranks:
  0-1:
    sketch: |
      x = input([2, 4], dtype=float16)
      w = parameter([4, 3], dtype=float16)
      scores = matmul(x, w)
      sharp = scale(scores, scale=4.0)
      weights = exp(sharp)
      own = sum(weights, axis=1, keepdim=true)
      total = all_reduce(own, group=[0, 1])
      shares = divide(weights, total)
      part = mean(shares)
      loss = all_reduce(part, group=[0, 1], op=avg)
meshes:
  all: {ranks: [0, 1], axes: [mp]}
shard:
  w: {mesh: all, spec: [null, mp]}
steps: 3
seed: 0
fetch: [loss]
