title: Is the sum there when it is read?
about: >-
  The all-reduce runs on a side stream, and its result is used one line before the wait. The run looks fine; Check
  Schedule, in the What If tab, names the two ops that race.
ranks:
  0-1:
    sketch: |
      grad = input([64, 64])
      x = input([64, 64])
      summed = all_reduce(grad, group=[0, 1], ring_id=1, sync=false)
      hidden = matmul(x, x)
      step = scale(summed, scale=0.5)
      wait(ring_id=1)
cluster: a100
