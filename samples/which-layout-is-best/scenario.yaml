title: Which layout trains Llama 13B fastest?
about: >-
  Every way to split it over 32 A100s, as step time against memory. The layout that is open is a cautious first guess;
  click a faster one to run it in the debugger.
model: {type: llama, layers: 40, hidden: 5120, heads: 40, sequence: 4096, vocabulary: 32000, dtype: bfloat16,
        flash_attention: true, global_batch: 32, micro_batch: 1, recompute: true}
parallel: {dp: 1, mp: 8, pp: 4}
search: {devices: 32}
cluster: a100
