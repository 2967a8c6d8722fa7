# @package _global_
strategy:
  name: constrained
temp: 0.8
