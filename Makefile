PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow test-floors lint figures benchmarks gpu-check

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	@# On all cores and without the libraries' own tests, which pip cannot do. A few files need a newer Python.
	@$(BIN)/python -m compileall -qq -j 0 -x '/tests/' .venv/lib scaling || true
	touch $@

demo: install
	$(BIN)/scaling demo

test: install
	$(BIN)/pytest -n 2 --dist loadgroup

test-slow: install
	$(BIN)/pytest -n 2 --dist loadgroup -m 'slow or long or hub'

# The extras for ONNX and transformers need newer libraries than the rest, so their tests are left out.
test-floors:
	$(PYTHON) -m venv --clear .venv-floors
	$(PYTHON) scripts/floors.py > .venv-floors/floors.txt
	.venv-floors/bin/python -m pip install --quiet --constraint .venv-floors/floors.txt --editable '.[test]'
	.venv-floors/bin/pytest -n 2 --dist loadgroup -m 'not slow and not long and not hub and not gpu and not extras'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

figures: install
	$(BIN)/scaling report analysis/reference/runs.csv --where study=cifar10-study,again-study --out figures/reference
	$(BIN)/python analysis/reference/results.py
	cp figures/reference/reference-*.png docs/

benchmarks: install
	$(BIN)/python benchmarks/careful_user.py fashion-mnist-small
	$(BIN)/python benchmarks/data.py
	$(BIN)/python benchmarks/large_study.py
	$(BIN)/python benchmarks/loading.py
	$(BIN)/python benchmarks/step.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/pool.py
	$(BIN)/python benchmarks/study.py
	$(BIN)/python benchmarks/intervals.py
	$(BIN)/python benchmarks/exponents.py
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/soak.py
	$(BIN)/python benchmarks/objectives.py
	$(BIN)/python benchmarks/recipes.py fashion-mnist-small ablation

gpu-check: install
	$(BIN)/python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no CUDA device.")'
	$(BIN)/pytest -n 2 -m gpu
	$(BIN)/python benchmarks/step.py ViT-B/16 --rounds 2 --steps 40 --compile on --set image_size=224 \
		--set augmentation=inception --set batch_size=256 --set precision=bf16
	$(BIN)/python benchmarks/study.py --smallest 1e10 --seeds 4 --workers 12
