title: What is the least that still hangs?
about: >-
  Somewhere in eight ranks, one call does not match. Shrink, in the What If tab, takes away ranks, ops and elements for
  as long as the mismatch stays, and leaves a few lines to put in a bug report.
ranks:
  0-4, 6-7:
    sketch: |
      x = input([32, 64])
      w1 = parameter([64, 128])
      w2 = parameter([128, 64])
      everyone = all_gather(x, group=[0, 1, 2, 3, 4, 5, 6, 7])
      hidden = gelu(matmul(everyone, w1))
      part = matmul(hidden, w2)
      y = reduce_scatter(part, group=[0, 1, 2, 3, 4, 5, 6, 7])
      squares = square(add(y, x))
      norm = all_reduce(squares, group=[0, 1, 2, 3, 4, 5, 6, 7])
      loss = mean(norm)
  5:
    sketch: |
      x = input([32, 64])
      w1 = parameter([64, 128])
      w2 = parameter([128, 64])
      everyone = all_gather(x, group=[0, 1, 2, 3, 4, 5, 6, 7])
      hidden = gelu(matmul(everyone, w1))
      part = matmul(hidden, w2)
      y = reduce_scatter(part, group=[0, 1, 2, 3, 4, 5, 6, 7])
      squares = cast(square(add(y, x)), dtype=float16)
      norm = all_reduce(squares, group=[0, 1, 2, 3, 4, 5, 6, 7])
      loss = mean(norm)
cluster: a100
steps: 3
