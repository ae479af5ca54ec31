title: What does ZeRO 3 send?
about: >-
  A tiny Llama with every value computed. Each rank keeps a part of each weight, gathers it a layer ahead on a side
  stream, and still ends where one device does.
model: {type: llama, layers: 2, hidden: 32, heads: 4, kv_heads: 2, sequence: 8, vocabulary: 64, global_batch: 4,
        micro_batch: 2}
parallel: {dp: 2, mp: 2, sequence_parallel: true, zero: 3}
steps: 3
cluster: a100
