# @package _global_
strategy:
  name: off_policy
temp: 0.8
