"""Validation accuracy during training, for the runs on each family's frontier.

python analysis/learning_curves.py STUDY
"""

import sys

import scaling

frontier = scaling.compute_points(scaling.read_table(sys.argv[1]))
figure = scaling.curves_figure(scaling.curve_points(frontier, scaling.study_histories(sys.argv[1])))
scaling.save_figure(figure, "figures/learning_curves")
