# The repository is two modules: the library, and test/ with its heavy dependencies.
MODULES := . test

.PHONY: test tools vet lint

# -cpu=1 keeps the race detector from crashing in virtual time: see docs/testing.md.
# Vetting is left to `make vet`, which would analyze every dependency again.
TESTFLAGS := -race -cpu=1 -vet=off -timeout=20m

# The tests in test/ build programs from files that the test cache does not track.
test: tools ## Run every test, with the race detector.
	go test $(TESTFLAGS) ./...
	go test -C test $(TESTFLAGS) -count=1 -p=3 -parallel=4 ./...

tools: ## Install the pinned test servers and tools into .tools.
	hack/install-tools.sh

# Both checks use -race so that they share one build with the tests.
vet: ## Type-check all code.
	set -e; for module in $(MODULES); do go vet -C $$module -race ./...; done

lint: tools ## Run golangci-lint on all code, tests included.
	set -e; for module in $(MODULES); do \
		(cd $$module && GOFLAGS="$$(go env GOFLAGS) -race" $(CURDIR)/.tools/env/bin/golangci-lint run ./...); \
	done

.PHONY: api
api: ## Record additions to the API, and rewrite docs/reference.md. It refuses a break.
	go test -C test ./api -count=1 -update

.PHONY: bench
bench: tools ## Measure, and rewrite docs/performance.md. ONLY=joins,heap takes just those; ONLY=none only redraws.
	go run -C test ./bench -only='$(ONLY)'

SEEDS ?= 10000
FUZZTIME ?= 10s

.PHONY: soak guards fuzz
soak: ## Run the simulation for SEEDS seeds.
	go test -C test ./simulation -count=1 -timeout=0 -seeds=$(SEEDS)

guards: ## Remove each safety guard in turn, and see the simulation fail.
	go run -C test ./simulation/guards

fuzz: ## Run each Fuzz target for FUZZTIME.
	hack/fuzz.sh $(FUZZTIME)
