# @package _global_
strategy:
  name: hybrid
temp: 0.8
