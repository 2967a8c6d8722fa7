include:
  [table1, table2, table3, table4, table5, table6, table7, table9, table10, table11,
   figure1, figure2, figure4, figure5, figure6, appendix_f]
