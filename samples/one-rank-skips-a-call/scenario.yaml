title: Why does this all-reduce hang?
about: >-
  Three ranks wait for ever, and the one to blame is the one that finished. The mesh tells the culprit from the waiters.
ranks:
  0-1:
    sketch: |
      x = input([4])
      y = all_reduce(x, group=[0, 1, 2, 3])
  2:
    sketch: |
      x = input([4])
      y = relu(x)
  3:
    sketch: |
      x = input([4])
      y = all_reduce(x, group=[0, 1, 2, 3])
