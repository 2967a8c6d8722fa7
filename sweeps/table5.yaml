title: "Table 5: continuation against rewriting"
note: The rewriting prompt has the structure of Table 8, in inco's words.
every_row: {model: gemma2_9b}
grid:
  strategy: [continuation, rewriting]
  objective: [dpo, wpo]
