# The repository is two modules. The library is on the oldest k8s.io minor that it supports,
# and test/, with its heavy dependencies, is on the newest.
LIBRARY := github.com/ccmkit/ccmkit

.PHONY: test test-newest upgrade tools vet lint

# -cpu=1 keeps the race detector from crashing in virtual time: see docs/guides/testing.md.
# Vetting is left to `make vet`, which would analyze every dependency again.
TESTFLAGS := -cpu=1 -vet=off -timeout=20m

# These lean most on k8s.io, so their tests run on both minors.
NEAR_UPSTREAM := $(addprefix $(LIBRARY)/,ccm cloudprovider/upstream internal/informer internal/loop)

# Kubernetes is compiled twice: the older minor with the race detector, and the newer without.
# The detector would shuffle the simulation's goroutines, and finds a race in stock's service
# controller. The programs that test/ builds from the library's module still have it.
# The test cache does not track their files, hence -count=1.
test: tools ## Run every test.
	go test -race $(TESTFLAGS) ./...
	go test -C test $(TESTFLAGS) -count=1 -p=4 -parallel=4 ./... $(NEAR_UPSTREAM)

test-newest: ## Run all of the library's tests on the newest k8s.io minor.
	go test -C test $(TESTFLAGS) $$(go list ./...)

upgrade: tools ## Build the first release's programs, and take over from its manager.
	go test -C test $(TESTFLAGS) -count=1 -parallel=4 -tags=upgrade ./upgrade

tools: ## Install the pinned test servers and tools into .tools.
	hack/install-tools.sh

# Both checks see the two modules as one workspace, so that only one minor of Kubernetes is analyzed.
WORKSPACE := $(CURDIR)/.tools/go.work

$(WORKSPACE): go.mod test/go.mod
	mkdir -p $(@D) && rm -f $@ && GOWORK=$@ go work init . test

vet: $(WORKSPACE) ## Type-check all code.
	GOWORK=$(WORKSPACE) go vet -tags=upgrade ./... ./test/...

# The linter's cache names files by their full path, so two checkouts cannot share it.
lint: tools $(WORKSPACE) ## Run golangci-lint on all code, tests included.
	GOWORK=$(WORKSPACE) GOLANGCI_LINT_CACHE=$(CURDIR)/.tools/lint-cache .tools/env/bin/golangci-lint run --build-tags=upgrade ./... ./test/...

.PHONY: api
api: ## Record additions to the API, and rewrite docs/reference/README.md. It refuses a break.
	go test -C test ./api -vet=off -count=1 -update

.PHONY: bench
bench: tools ## Measure, and rewrite the performance page. ONLY=joins,heap takes just those; ONLY=none only redraws.
	go run -C test ./bench -only='$(ONLY)'

SEEDS ?= 10000
FUZZTIME ?= 10s

.PHONY: soak guards fuzz
soak: ## Run the simulation for SEEDS seeds.
	go test -C test ./simulation -vet=off -count=1 -timeout=0 -seeds=$(SEEDS)

guards: ## Remove each safety guard in turn, and see the simulation fail.
	go run -C test ./simulation/guards

fuzz: ## Run each Fuzz target for FUZZTIME.
	hack/fuzz.sh $(FUZZTIME)
