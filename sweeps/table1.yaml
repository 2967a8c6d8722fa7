title: "Table 1: main results"
note: >-
  The paper copies its IPO, CPO, KTO, ORPO and R-DPO rows from other papers. Here they are run, at
  untuned hyperparameters.
grid:
  model: [llama3_8b, gemma2_9b]
rows:
  - {objective: none}  # "SFT"
  - {strategy: off_policy, objective: dpo}
  - {strategy: on_policy, objective: dpo}
  - {strategy: on_policy, objective: ipo}
  - {strategy: on_policy, objective: cpo}
  - {strategy: on_policy, objective: kto}
  - {strategy: on_policy, objective: orpo}
  - {strategy: on_policy, objective: rdpo}
  - {strategy: on_policy, objective: simpo}
  - {strategy: hybrid, objective: wpo}
  - {strategy: continuation, objective: dpo}
  - {strategy: continuation, objective: simpo}
  - {strategy: continuation, objective: wpo}
