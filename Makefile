PYTHON ?= python3
BIN := .venv/bin
CODE := ledger learners replay queries tools tests docs

.PHONY: install test lint pytest demo test-core test-gpu test-lora test-resuming test-recipes test-claims test-reviews test-emulated exact-elsewhere exact-releases exact-arm exact-pretrained

install: .venv/installed

# Each stamp is removed first and written last, so an install that fails or is interrupted is tried again.
.venv/installed: pyproject.toml constraints.txt
	@rm -f $@ .venv/installed-dev
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("trainledger needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	@$(BIN)/python -m pip --version >/dev/null 2>&1 || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install -c constraints.txt -e .
	@touch $@

.venv/installed-dev: .venv/installed
	@rm -f $@
	$(BIN)/python -m pip install -c constraints.txt -e '.[dev]'
	@touch $@

test: .venv/installed-dev
	@$(MAKE) --no-print-directory -j 2 lint pytest

lint: .venv/installed-dev
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/installed-dev
	$(BIN)/python -m compileall -q ledger learners replay queries tools
	$(BIN)/pytest -rfEs -n 2 --dist loadfile

# The core's tests, on a copy of the package that has no leaves.
test-core: .venv/installed-dev
	$(BIN)/python -m tests.without_leaves -n 2 --dist loadfile

# All that needs CUDA, in at most eight minutes. DEVICE=cpu tries the checks themselves where there is no GPU.
DEVICE ?= cuda
test-gpu: .venv/installed-dev
	$(BIN)/python -m tests.gpu --device $(DEVICE)

# This needs qemu-x86_64.
test-emulated: .venv/installed-dev
	$(BIN)/pytest tests/replay/leaves/studies/emulated.py

# Jobs of every kind, each stopped by a signal and resumed (docs/resuming.md). It takes some minutes.
test-resuming: .venv/installed-dev
	$(BIN)/python -m tests.ledger.leaves.states.stopped_jobs

# Studies of scripts: killed, on Dask and dask-jobqueue, and with Hydra, the Trainer and torchrun. It takes some minutes.
test-claims: .venv/installed-dev
	$(BIN)/pytest tests/queries/leaves/studies/scripts/scenarios.py

# Dishonest authors of scripts with torch, and twenty honest studies (docs/reviewing.md). It takes some twenty minutes.
test-reviews: .venv/installed-dev
	$(BIN)/pytest -n 2 tests/replay/leaves/review/scenarios.py

# Real jobs, replayed from their recipes (docs/audits.md). This needs bubblewrap, and downloads a pretrained model.
test-recipes: .venv/installed-dev
	$(BIN)/pytest tests/replay/leaves/recipes/real_jobs.py

# This downloads a pretrained model, and takes some minutes.
test-lora: .venv/installed-dev
	ledger=$$(mktemp -d) && $(BIN)/trainledger run docs/lora.toml $$ledger --numerics native && \
	  PYTHONPATH=docs $(BIN)/trainledger audit $$ledger --learner lora:build && rm -r $$ledger

# The slow checks of exact arithmetic (docs/exact.md). Other builds of torch are kept under OTHERS.
OTHERS ?= $(CURDIR)/.venv/others
DIGESTS := -m tests.ledger.numerics.digests

exact-elsewhere: .venv/installed-dev
	ATEN_CPU_CAPABILITY=default MKL_CBWR=COMPATIBLE $(BIN)/python $(DIGESTS)
	ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 $(BIN)/python $(DIGESTS) --threads 3
	$(BIN)/python $(DIGESTS)
	$(BIN)/pytest tests/ledger/numerics/spawned.py

exact-releases: .venv/installed-dev
	set -e; for release in 2.11.0 2.14.1; do \
	  test -d $(OTHERS)/$$release || $(BIN)/python -m pip install --target $(OTHERS)/$$release torch==$$release; \
	  PYTHONPATH=$(OTHERS)/$$release $(BIN)/python $(DIGESTS); \
	done

exact-arm: .venv/installed-dev
	PATH=$(CURDIR)/$(BIN):$$PATH tools/arm_python.sh $(OTHERS)/arm
	PYTHONPATH=tools $(OTHERS)/arm/py $(DIGESTS)
	PYTHONPATH=$(CURDIR)/tools ARM_LAUNCHER=$(OTHERS)/arm/launcher $(BIN)/pytest tests/ledger/numerics/on_arm.py

exact-pretrained: .venv/installed-dev
	$(BIN)/python -m pip install -c constraints.txt scikit-learn  # For its two photographs.
	$(BIN)/pytest --noconftest -s tests/ledger/numerics/pretrained.py

# The code is the project's own, so it is replayed with no sandbox where there is none.
demo: .venv/installed
	rm -rf demo/muon && mkdir -p demo/muon && cp docs/muon/train.py docs/muon/demo.toml demo/muon
	$(BIN)/python -c 'from pydoc_data.topics import topics; print(*topics.values())' > demo/muon/help.txt
	@printf '%s\n' '' '== A registered study: does Muon beat AdamW at equal FLOPs?'
	$(BIN)/trainledger run demo/muon/demo.toml demo/muon/runs --workers 2
	@printf '%s\n' '' '== The claim, as one file'
	$(BIN)/trainledger publish demo/muon/runs demo/muon/paper.zip
	@printf '%s\n' '' '== Its review'
	@sandbox=$$($(BIN)/python -c '$(NO_SANDBOX)'); set -x; \
	  $(BIN)/trainledger review demo/muon/paper.zip --run-code $$sandbox --data demo/muon/help.txt --minutes 1.5 \
	  -o demo/muon/review.html || test $$? = 3
	@printf '%s\n' '' 'Try next:' \
	  '  demo/muon/review.html                    # the review, as a page' \
	  '  $(BIN)/trainledger ui demo/muon/runs  # the dashboard' \
	  '  docs/guides/track.md                     # your own job'

define NO_SANDBOX
import sys; from trainledger.replay.leaves.recipes.sandbox import why_no_sandbox; why = why_no_sandbox(); \
why and (print(f"The demo replays its own code with no sandbox, since {why}.", file=sys.stderr), print("--no-sandbox"))
endef
