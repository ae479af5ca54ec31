title: What is lost when a server restarts?
about: >-
  The tables are saved after step 4, and server 0 restarts from that save in step 9. Every trainer waits for it, and
  then trains on older rows. The What If tab shows the run beside one in which nothing happens.
program: ../hot-server/main.pdmodel
startup: ../hot-server/startup.pdmodel
data: {files: [../hot-server/data], slots: [label, user, item, category, city], batch_size: 32}
fetch: [mean_0.tmp_0]
steps: 12
cluster: cpu
ps:
  mode: async
  trainers: 2
  servers: 2
  flush_every: 1
  actions:
  - {after: 4, do: save, path: checkpoint}
faults:
  - {restart: server 0, step: 9, for: 2 ms}
