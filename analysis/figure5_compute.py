"""The paper's Figure 5: accuracy against compute. TABLE may be `paper`.

python analysis/figure5_compute.py TABLE [METRIC]
"""

import sys

import scaling

table = scaling.read_table(sys.argv[1])
figure = scaling.compute_figure(scaling.compute_points(table, *sys.argv[2:]))
scaling.save_figure(figure, "figures/figure5_compute")
