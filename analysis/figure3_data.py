"""The paper's Figure 3: accuracy against the amount of data, from a table or else as published.

python analysis/figure3_data.py [TABLE [METRIC]]
"""

import sys

import scaling

if len(sys.argv) > 1:
    figure = scaling.data_figure(scaling.data_points(scaling.read_table(sys.argv[1]), *sys.argv[2:]))
else:
    figure = scaling.subset_figure(scaling.paper_data_points("imagenet"))
scaling.save_figure(figure, "figures/figure3_data")
