preset: a100
name: ours
hosts: [8, 4]
device: {memory: 80GB, float16: 312 TFLOP/s, efficiency: 0.6, launch: 4us}
between_hosts: {bandwidth: 200Gb/s, latency: 5us}
links: [{between: [0, 1], bandwidth: 1 GB/s}]
calibration: {sources: [a.log], ops: {fitted: 3, judged: 2, mean_error: 4%, worst_error: 9%}}
