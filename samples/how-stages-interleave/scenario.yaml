title: How does interleaving shrink a pipeline's bubble?
about: >-
  Each of four stages holds two chunks of a GPT. Look at the timeline, then set virtual_stages to 1 in the Scenario tab and
  compare the step.
model: {type: gpt, layers: 16, hidden: 4096, heads: 32, sequence: 2048, vocabulary: 8192, dtype: float16, global_batch: 8}
parallel: {pp: 4, virtual_stages: 2}
cluster: a100
