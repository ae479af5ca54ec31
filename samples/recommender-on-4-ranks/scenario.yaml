title: How does a recommender share its tables?
about: >-
  Each rank holds two of the eight tables and all of the dense network. An all-to-all brings every rank the rows of its own
  samples, and takes their gradients back.
model: {type: dlrm, layers: 2, hidden: 32, tables: 8, vocabulary: 100, embedding: 8, global_batch: 32}
parallel: {dp: 4}
steps: 3
cluster: a100
