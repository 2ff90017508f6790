"""The paper's Figure 4: each model on nested subsets. The paper's metric is fewshot/TASK/5shot.

python analysis/figure4_subsets.py TABLE [METRIC]
"""

import sys

import scaling

table = scaling.read_table(sys.argv[1])
figure = scaling.subset_figure(scaling.data_points(table, *sys.argv[2:]))
scaling.save_figure(figure, "figures/figure4_subsets")
