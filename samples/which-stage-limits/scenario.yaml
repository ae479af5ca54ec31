title: Which stage holds the pipeline up?
about: >
  The embeddings are on CPUs and the layers on a GPU, but the widest layer was left on the CPUs. Step to watch the
  micro-batches move. Drag cut 0 up and the GPU becomes the limit; Suggestions finds the balance.
program: main.pdmodel
startup: startup.pdmodel
steps: 2
fetch: [mean_0.tmp_0]
assume: {batch_size: 256}
ps:
  mode: sync
  trainers: 2
  servers: 1
  strategy:
    pipeline_configs: {accumulate_steps: 4}
    sparse_table_configs:
      emb: {accessor.embed_sgd_param.name: SparseNaiveSGDRule, accessor.embedx_sgd_param.name: SparseNaiveSGDRule}
  heter:
    workers: [1, 1]
    threads: 2
    devices: {cpu: cpu, gpu: a100}
    link: {bandwidth: 100Gb/s, latency: 10us}
