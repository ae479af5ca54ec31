title: What does a lost federated client cost?
about: >
  Two parties train one model, and a coordinator picks two of three clients for each round. Client 2 goes silent
  before round 3. Tick Corrected to see the rounds without the defects of Paddle's coordinator.
program: main.pdmodel
startup: startup.pdmodel
steps: 8
fetch: [mean_0.tmp_0]
ps:
  mode: fl
  trainers: 3
  heter: {workers: [1]}
  coordinator:
    steps_per_round: 2
    clients_per_round: 2
    drop: {2: 3}
    # Far shorter than Paddle's 60 s, 5 s and 1 s, so that the rounds and the training fit one timeline.
    timeout: 2ms
    interval: 500us
    poll: 100us
