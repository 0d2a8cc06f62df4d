# The repository is two modules. The library is on the oldest k8s.io minor that it supports,
# and test/, with its heavy dependencies, is on the newest.
LIBRARY := github.com/ccmkit/ccmkit

.PHONY: test test-newest tools vet lint

# -cpu=1 keeps the race detector from crashing in virtual time: see docs/testing.md.
# Vetting is left to `make vet`, which would analyze every dependency again.
TESTFLAGS := -race -cpu=1 -vet=off -timeout=20m

# The race detector shuffles goroutines, so under it a seed would not repeat. It also finds
# a race inside stock's service controller, which the model runs.
SEEDED := $(LIBRARY)/test/simulation $(LIBRARY)/test/model
RACED = $(filter-out $(SEEDED),$(shell go list -C test ./...))

# These lean most on k8s.io, so their tests run on both minors.
NEAR_UPSTREAM := $(addprefix $(LIBRARY)/,ccm cloudprovider/upstream internal/informer internal/loop)

# The tests in test/ build programs from files that the test cache does not track.
test: tools ## Run every test.
	go test $(TESTFLAGS) ./...
	go test -C test $(TESTFLAGS) -count=1 -p=3 -parallel=4 $(RACED) $(NEAR_UPSTREAM)
	go test -C test $(filter-out -race,$(TESTFLAGS)) -count=1 $(SEEDED)

test-newest: ## Run all of the library's tests on the newest k8s.io minor.
	go test -C test -cpu=1 -vet=off $$(go list ./...)

tools: ## Install the pinned test servers and tools into .tools.
	hack/install-tools.sh

# Both checks use -race so that they share one build with the tests. They see the two modules
# as one workspace, so that only one minor of Kubernetes is analyzed.
WORKSPACE := $(CURDIR)/.tools/go.work

$(WORKSPACE): go.mod test/go.mod
	mkdir -p $(@D) && rm -f $@ && GOWORK=$@ go work init . test

vet: $(WORKSPACE) ## Type-check all code.
	GOWORK=$(WORKSPACE) go vet -race ./... ./test/...

lint: tools $(WORKSPACE) ## Run golangci-lint on all code, tests included.
	GOWORK=$(WORKSPACE) GOFLAGS="$$(go env GOFLAGS) -race" .tools/env/bin/golangci-lint run ./... ./test/...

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
