title: Why is one server so busy?
about: >
  Four trainers share an embedding on four servers. Paddle does not hash keys, and the ids of categories and cities are
  all below 250, so they all live on server 0. Open Tables to step through its messages and follow one key, then set
  shard_num to 4 and run again.
program: main.pdmodel
startup: startup.pdmodel
data: {files: [data], slots: [label, user, item, category, city], batch_size: 32}
fetch: [mean_0.tmp_0]
cluster: cpu
ps:
  mode: async
  trainers: 4
  servers: 4
  # This model is tiny, so the client is told to send sooner than it would.
  environment:
    FLAGS_pserver_push_sparse_merge_limit: 2
    FLAGS_pserver_push_dense_merge_limit: 1
    FLAGS_pserver_async_push_sparse_interval_ms: 1
    FLAGS_pserver_async_push_dense_interval_ms: 0
  strategy:
    sparse_table_configs:
      embedding:
        shard_num: 1000
        accessor:
          embed_sgd_param: {name: SparseAdaGradSGDRule, adagrad: {learning_rate: 0.8}}
          embedx_sgd_param: {name: SparseAdaGradSGDRule, adagrad: {learning_rate: 0.8}}
          ctr_accessor_param: {show_click_decay_rate: 0.9, delete_threshold: 0.2}
  actions:
  - {after: end, do: shrink}
  - {after: end, do: save, path: checkpoint}
