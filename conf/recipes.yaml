# Hyperparameters, under their source. A job takes each value from the first of these rows to have it:
#   MODEL/OBJECTIVE/STRATEGY, MODEL/OBJECTIVE/on_policy, SETTING/OBJECTIVE, SETTING
# A value that is borrowed from on_policy for another strategy counts as ours.

Table 7:
  llama3_8b/dpo/continuation:   {lr: 5e-7, beta: 0.01, prefix: 8}
  llama3_8b/simpo/continuation: {lr: 8e-7, beta: 13, gamma_beta_ratio: 0.2, prefix: 2}
  llama3_8b/wpo/continuation:   {lr: 3e-7, beta: 0.02, prefix: 2}
  gemma2_9b/dpo/continuation:   {lr: 1e-6, beta: 0.01, prefix: 4}
  gemma2_9b/simpo/continuation: {lr: 1e-6, beta: 10, gamma_beta_ratio: 0.7, prefix: 4}
  gemma2_9b/wpo/continuation:   {lr: 1e-6, beta: 0.01, prefix: 2}

Section 4.3:
  paper: {prefix: 4}

# Appendix A takes the on-policy values from there. Llama's are "v0.2", which ArmoRM labelled.
SimPO repository:
  llama3_8b/dpo/on_policy:    {lr: 3e-7, beta: 0.01}
  llama3_8b/simpo/on_policy:  {lr: 1e-6, beta: 10, gamma_beta_ratio: 0.3}
  gemma2_9b/dpo/on_policy:    {lr: 5e-7, beta: 0.01}
  gemma2_9b/simpo/on_policy:  {lr: 8e-7, beta: 10, gamma_beta_ratio: 0.5}
  mistral_7b/dpo/on_policy:   {lr: 5e-7, beta: 0.01}
  mistral_7b/simpo/on_policy: {lr: 3e-7, beta: 2, gamma_beta_ratio: 0.8}

# It trains for two epochs. Appendix A has one for every method.
WPO repository:
  llama3_8b/wpo/off_policy: {lr: 1e-6, beta: 0.01}

# No source gives these, and none has been tuned at the paper's scale.
ours:
  paper:       {lr: 5e-7}
  paper/dpo:   {beta: 0.01}
  paper/simpo: {lr: 8e-7, beta: 10, gamma_beta_ratio: 0.5}
  paper/wpo:   {lr: 1e-6, beta: 0.01}
  paper/ipo:   {beta: 0.01}
  paper/cpo:   {beta: 0.05, alpha: 1}
  paper/kto:   {beta: 0.05}
  paper/orpo:  {beta: 0.5}
  paper/rdpo:  {beta: 0.01, alpha: 0.05}

  demo:       {lr: 2e-5, prefix: 4}
  demo/dpo:   {beta: 0.1}
  demo/simpo: {beta: 2.5, gamma_beta_ratio: 0.5}
  demo/wpo:   {beta: 0.1}
  demo/ipo:   {beta: 0.1}
  demo/cpo:   {beta: 0.1, alpha: 1}
  demo/kto:   {beta: 0.1}
  demo/orpo:  {beta: 0.5}
  demo/rdpo:  {beta: 0.1, alpha: 0.01}
