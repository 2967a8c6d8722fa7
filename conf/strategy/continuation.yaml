# @package _global_
strategy:
  name: continuation
temp: 0.6
