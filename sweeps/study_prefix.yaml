title: "The study: the grid that prefix=auto replaces"
note: On the tuning prompts, at the default rate.
every_row: {external: smollm2_1p7b, seed: 100}
grid:
  prefix: [0, 2, 4, 8, 16]
