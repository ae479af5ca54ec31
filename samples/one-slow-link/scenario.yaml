title: What does one slow link cost?
about: >-
  From step 3 on, one link of the ring is eight times slower, and every rank pays for it. The What If tab shows the run
  beside a healthy one. Move the cursor, and fork it again with a fault of your own.
sketch: |
  x = input([256, 256])
  label = input([256, 64])
  w1 = parameter([256, 128])
  w2 = parameter([128, 64])
  hidden = tanh(scale(matmul(x, w1), scale=0.0625))
  y = matmul(hidden, w2)
  loss = mean(square(subtract(y, label)))
train: {optimizer: sgd, learning_rate: 0.1}
data_parallel: 4
cluster: a100
steps: 5
fetch: [loss]
faults:
  - {slow_link: [rank 1, rank 2], factor: 8, step: 3}
