"""Accuracy by patch size.

python analysis/patch_size.py TABLE [METRIC]
"""

import sys

import scaling

table = scaling.read_table(sys.argv[1])
figure = scaling.patch_figure(scaling.patch_points(table, *sys.argv[2:]))
scaling.save_figure(figure, "figures/patch_size")
