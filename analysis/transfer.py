"""Few-shot accuracy by task, for each family's best model.

python analysis/transfer.py TABLE
"""

import sys

import scaling

table = scaling.read_table(sys.argv[1])
figure = scaling.tasks_figure(scaling.transfer_points(table, "fewshot"), "Task (* is synthetic)")
scaling.save_figure(figure, "figures/transfer")
