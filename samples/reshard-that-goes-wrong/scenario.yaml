title: Why do two ranks get the wrong rows?
about: >
  Paddle 2.6 lets ranks 1 and 2 keep rows that should move. Open Reshard to see what each gets, then choose another
  planner for the job.
program: main.txt
meshes:
  grid: {ranks: [[0, 1], [2, 3]], axes: [dp, mp]}
shard:
  x: {mesh: grid, spec: [dp, null]}
  h: {mesh: grid, spec: [dp, null]}
  y: {mesh: grid, spec: [mp, null]}
place:
  - {block: 0, ops: [1], mesh: grid, specs: {h: [mp, null]}}
fetch: [y]
