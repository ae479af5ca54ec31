title: Which stage holds the pipeline up?
about: >
  The embeddings are on CPUs and the layers on a GPU, but the widest layer was left on the CPUs. Step to watch the
  micro-batches move, then drag cut 0 up or open Suggestions.
program: main.pdmodel
startup: startup.pdmodel
steps: 3
fetch: [mean_0.tmp_0]
assume: {batch_size: 128}
ps:
  mode: async
  trainers: 2
  servers: 2
  strategy:
    pipeline_configs: {accumulate_steps: 4}
  heter:
    workers: [1, 1]
    devices: {cpu: cpu, gpu: a100}
    link: {bandwidth: 100Gb/s, latency: 10us}
