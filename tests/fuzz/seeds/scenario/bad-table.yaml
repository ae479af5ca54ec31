program: main.pdmodel
ps:
  strategy:
    sparse_table_configs:
      a_table_with_a_long_name: 10us
