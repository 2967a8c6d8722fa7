# @package _global_
defaults:
  - /rewriting_strategy_schema

strategy:
  name: rewriting
temp: 0.8
