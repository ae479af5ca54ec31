title: Why does it hang only now and then?
about: >-
  This run finishes, though rank 3 issues its two all-reduces in the other order. Check Schedule, in the What If tab,
  finds the ordering under which it hangs, and runs it.
ranks:
  0-2:
    sketch: |
      grads = input([1024, 1024])
      stats = input([256, 1024])
      summed = all_reduce(grads, group=[0, 1, 2, 3], ring_id=1, sync=false)
      norms = all_reduce(stats, group=[3, 2, 1, 0], ring_id=2, sync=false)
      wait(ring_id=1)
      wait(ring_id=2)
      step = scale(summed, scale=0.25)
  3:
    sketch: |
      grads = input([1024, 1024])
      stats = input([256, 1024])
      norms = all_reduce(stats, group=[3, 2, 1, 0], ring_id=2, sync=false)
      summed = all_reduce(grads, group=[0, 1, 2, 3], ring_id=1, sync=false)
      wait(ring_id=1)
      wait(ring_id=2)
      step = scale(summed, scale=0.25)
cluster: a100
fidelity: shapes
