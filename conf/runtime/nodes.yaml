# The same command runs once on each node, and trains on all of that node's GPUs.
nodes: ${oc.env:SLURM_NNODES,2}
node: ${oc.env:SLURM_NODEID,null}
master: ${oc.env:MASTER_ADDR,null}
port: ${oc.env:MASTER_PORT,29500}
zero: 3
micro_tokens: 4096
