"""The paper's Figure 2: VTAB-1k by task group. Given a table with VTAB scores, its best models join the published.

python analysis/figure2_vtab.py [TABLE]
"""

import sys

import pandas as pd

import scaling

points = scaling.paper_vtab_points()
if len(sys.argv) > 1:
    points = pd.concat([scaling.transfer_points(scaling.read_table(sys.argv[1]), "vtab"), points])
figure = scaling.tasks_figure(points)
scaling.save_figure(figure, "figures/figure2_vtab")
