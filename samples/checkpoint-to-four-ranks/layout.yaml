# The layout to convert to. Since it lies beside the checkpoint, the window opens with it as the target.
meshes:
  all: {ranks: [0, 1, 2, 3], axes: [mp]}
shard:
  embed.weight: {spec: [mp, null]}
  layers.0.norm.weight: {spec: [null]}
  layers.0.qkv_proj.weight: {spec: [null, mp]}
  layers.0.o_proj.weight: {spec: [mp, null]}
  layers.0.gate_up_proj.weight: {spec: [null, mp]}
  layers.0.down_proj.weight: {spec: [mp, null]}
  layers.1.norm.weight: {spec: [null]}
  layers.1.qkv_proj.weight: {spec: [null, mp]}
  layers.1.o_proj.weight: {spec: [mp, null]}
  layers.1.gate_up_proj.weight: {spec: [null, mp]}
  layers.1.down_proj.weight: {spec: [mp, null]}
fused:
  layers.*.qkv_proj.weight: {heads: 8, kv_heads: 2}
  layers.*.gate_up_proj.weight: {parts: 2}
