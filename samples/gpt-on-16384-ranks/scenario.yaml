title: One slow rank among 16,384
about: >-
  A GPT of 233B parameters, in which no two ranks keep the same time and one computes at two thirds of its speed. Find it
  in the mesh, and see whom it holds up.
model: {type: gpt, layers: 128, hidden: 12288, heads: 96, sequence: 2048, vocabulary: 51200, dtype: float16,
        global_batch: 2048, micro_batch: 1, recompute: true}
parallel: {dp: 128, mp: 8, pp: 16}
jitter: 0.03
faults:
  - {slow: rank 9001, factor: 1.5}
cluster: a100
