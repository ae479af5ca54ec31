preset: a100
devices_per_host: 2
between_hosts: {bandwidth: 100Gb/s, latency: 8us}
