# @package _global_
strategy:
  name: on_policy
temp: 0.8
