# @package _global_
# A small model that learns from about a hundred pairs.
setting: demo
