# Building and testing need only Go and make.
PREFIX ?= /usr/local
# Only bash expands the ~ in an argument such as PREFIX=~/.local.
override PREFIX := $(PREFIX:~/%=$(HOME)/%)
STAMP  := $(shell . packaging/version.sh && echo "$$VERSION")
BUILD  := CGO_ENABLED=0 go build -trimpath -tags nobadger,nomysql,nopgx -ldflags '-X example.com/sluice/cmd/internal/cli.version=$(STAMP)'
TOOLS  ?= $(CURDIR)/bin/tools
PYTHON := $(abspath $(TOOLS))/python/bin/python
# More flags for go test, such as -race or -v.
TESTFLAGS ?=

.PHONY: build install dist images sdks demo lint lint-sdks generate cross tools clean
.PHONY: test test-systemd test-containers test-kubernetes test-cluster test-stepca test-releases test-sdks race-binaries
.PHONY: race-suites soak fuzz bench bench-fleet bench-sdks bench-kubernetes

build:
	$(BUILD) -o bin/ ./cmd/...

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/sluice bin/sluice-agent bin/sluice-hub "$(DESTDIR)$(PREFIX)/bin"
	@sh packaging/install-units.sh "$(DESTDIR)" "$(PREFIX)"

# VERSION, ARCHS, CLIENTS, FORMATS and DIST change what is built; see the script.
dist: $(TOOLS)/nfpm
	@NFPM="$(abspath $(TOOLS))/nfpm" sh packaging/dist.sh

# VERSION, ARCHS and DIST change what is built; see the script.
images: $(TOOLS)/mkimage
	@MKIMAGE="$(abspath $(TOOLS))/mkimage" sh packaging/images.sh

demo: build
	@sh scripts/demo.sh bin

# These suites crash the daemons at every step, break their disks and run every command against hostile guests, which
# is slow. `make test` includes them only with FAULTS=1.
FAULT_SUITES := lifecycle storage confinement
# These suites take longest, or mostly wait. They start before the other end-to-end suites, which keep every core busy
# until the end.
EARLY_SUITES := $(addprefix ./test/,lifecycle api fleet daemons link storage live)
# OMIT names folders of test/ to leave out. CI names those that race-binaries runs in full.
OMITTED_SUITES = $(addprefix %/test/,$(OMIT) $(if $(FAULTS),,$(FAULT_SUITES)))
SUITES = $(filter-out $(OMITTED_SUITES),$(EARLY_SUITES) $(shell go list ./test/...))
# With one RIG_RUN, the packages share a single build of the binaries under test.
ONE_BUILD := RIG_RUN=$(shell echo "$$$$-$$(date +%s)")
# Go's test cache cannot see that those binaries have changed.
# One package more than there are cores fills the time in which tests wait.
test:
	$(ONE_BUILD) go test -count=1 -p $$(($$(nproc) + 1)) $(TESTFLAGS) \
		$$(go list ./... | grep -v /test/) $(SUITES)

# It needs root, debootstrap, systemd-nspawn, Ansible and what test-cluster needs, and keeps a Debian tree in bin/.
test-systemd: $(TOOLS)/nfpm
	TOOLS="$(abspath $(TOOLS))" go test -count=1 -tags systemd -timeout 20m $(TESTFLAGS) ./test/packaging

# It needs root, the programs in docs/internals/platform-tests.md, and the Podman releases that .ci/run installs in bin/.
test-containers:
	go test -count=1 -tags containers -timeout 20m $(TESTFLAGS) ./test/containers

# It needs root, containerd, runc, runsc, the CNI plugins, micromamba, and what test-cluster needs. The tests run
# `make images` themselves, but have no network with which to build its tool.
test-kubernetes: bin/kubernetes $(TOOLS)/mkimage
	bin/kubernetes/bin/helm lint --strict --quiet --set image.tag=1.4.0 deploy/helm
	TOOLS="$(abspath $(TOOLS))" go test -count=1 -tags kubernetes -parallel 16 -timeout 20m $(TESTFLAGS) ./test/kubernetes

bench-kubernetes: bin/kubernetes
	go test -tags kubernetes -run '^$$' -bench . -benchtime 1x -timeout 1h $(TESTFLAGS) ./test/kubernetes

bin/kubernetes:
	micromamba create -y -q -p "$(CURDIR)/$@" -c conda-forge \
		kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 kubernetes-helm etcd >/dev/null

# It needs PostgreSQL, and SeaweedFS's weed. Its tests mostly wait for leases, so many run at once.
test-cluster:
	go test -count=1 -tags cluster -parallel 6 -timeout 20m $(TESTFLAGS) ./test/replicas ./hub/internal/store ./hub/internal/spool

test-stepca: $(TOOLS)/step-ca
	PATH="$(abspath $(TOOLS)):$$PATH" go test -count=1 -tags stepca -run StepCA $(TESTFLAGS) ./test/fleet

# It builds each released commit from the git history, and keeps it in bin/.
test-releases:
	go test -count=1 -tags releases -timeout 20m $(TESTFLAGS) ./test/compatibility

# It builds the wheel and the npm package into bin/sdks. It needs micromamba and npm.
sdks: $(PYTHON) sdk/typescript/node_modules
	rm -rf bin/sdks && mkdir -p bin/sdks
	cd sdk/python && $(PYTHON) -m hatchling build --target wheel --directory ../../bin/sdks
	cd sdk/typescript && npm pack --silent --pack-destination ../../bin/sdks

# It also needs root, Docker, BusyBox and Chromium.
test-sdks: lint-sdks sdks
	PYTHON="$(PYTHON)" go test -count=1 -tags sdks -timeout 20m $(TESTFLAGS) ./test/sdks

lint-sdks: $(PYTHON) sdk/typescript/node_modules
	$(PYTHON) -m ruff format --check --config sdk/python/pyproject.toml sdk/python examples/python test/sdks
	$(PYTHON) -m ruff check --config sdk/python/pyproject.toml sdk/python examples/python test/sdks
	cd sdk/python && $(PYTHON) -m mypy
	cd sdk/typescript && npm run --silent check

bench-sdks: sdks
	PYTHON="$(PYTHON)" go test -tags sdks -run '^$$' -bench . -benchtime 1x -timeout 1h $(TESTFLAGS) ./test/sdks

# The race detector makes the daemons several times slower, so they get it only for
# the tests in which most happens at once.
RACE_TESTS := ATreeAndAFileGoInAndComeBack TheReceiverReadsWhileTheSenderWrites ListsAndVariables \
	DaemonsStopCleanlyAndFindEachOtherAgain TheAgentListensOnNothing AClosedTerminalLeavesNothingStaged \
	HelpAndVersionHaveTheUsualHabits TheHubHonoursOrRefusesEachSetting \
	TheLinkAdmitsOnlyEnrolledProviders TheHubDecidesWhatACertificateSays Enrolling \
	AJoinTokenAdmitsNoMoreThanItsCount CertificatesRenew EachMistakeGetsItsCodeAndARemedy \
	DaemonsRefuseBadSetups DevPrintsCommandsThatWorkAsPasted ProgressIsShownOnlyAtATerminal Commands \
	EveryCommandHasAnExampleAndCompletes ASignalEndsACommandThatNobodyReads \
	Storm OverlappingWorkSeesWholeVersions BlackholedUploadIsEvicted EvictedWriterIsNotSpliced
race-binaries:
	$(ONE_BUILD) RIG_RACE=1 go test -count=1 $(TESTFLAGS) ./test/api ./test/live
	$(ONE_BUILD) RIG_RACE=1 go test -count=1 $(TESTFLAGS) -run '^Test($(subst $() ,|,$(strip $(RACE_TESTS))))$$' \
		./test/fleet ./test/cli ./test/lifecycle ./test/daemons ./test/copy

# This is too slow for CI. It needs what the two suites need. The VM cannot run a binary that has the race detector,
# because its image has no C library, and the detector's own memory would fail the test of a flood.
race-suites:
	RIG_RACE=1 go test -count=1 $(TESTFLAGS) ./test/sync
	RIG_RACE=1 $(MAKE) test-cluster
	RIG_RACE=1 $(MAKE) test-containers TESTFLAGS="-skip 'InsideAVM|ExecCutsAFlood' -timeout 40m $(TESTFLAGS)"

soak:
	go test -count=1 -tags soak -run Soak -p 1 -parallel 4 -timeout 3h -v $(TESTFLAGS) ./...

FUZZTIME ?= 5m
fuzz:
	@sh scripts/fuzz.sh $(FUZZTIME)

bench:
	go test -run '^$$' -bench . -benchtime 1x -timeout 1h $(TESTFLAGS) ./test/bench

# It needs PostgreSQL, and SeaweedFS's weed. The hub and the benchmark each need a descriptor for every provider.
PROVIDERS ?= 5000
bench-fleet:
	go test -run '^$$' -bench 'Fleet$$' -benchtime 1x -timeout 30m $(TESTFLAGS) ./test/fleet -providers $(PROVIDERS)

lint: $(TOOLS)/golangci-lint
	go vet ./...
	go vet -tags crashpoints,soak,systemd,containers,kubernetes,cluster,stepca,releases,sdks,manual ./...
	$(TOOLS)/golangci-lint run
	cd packaging/mkimage && "$(abspath $(TOOLS))/golangci-lint" run

GENERATORS := $(TOOLS)/buf $(TOOLS)/protoc-gen-go $(TOOLS)/protoc-gen-go-grpc $(TOOLS)/oapi-codegen
generate: $(GENERATORS)
	PATH="$(TOOLS):$$PATH" sh -c 'buf lint && buf generate'
	cd hub/internal/httpapi && "$(abspath $(TOOLS))/oapi-codegen" -config codegen/config.yaml openapi.json

cross:
	GOOS=darwin GOARCH=arm64 $(BUILD) -o bin/darwin-arm64/ ./cmd/sluice
	GOOS=windows GOARCH=amd64 $(BUILD) -o bin/windows-amd64/ ./cmd/sluice

clean:
	rm -rf bin dist

# Each target builds the tools that it needs. This one builds them all ahead of time.
tools: $(TOOLS)/nfpm $(TOOLS)/golangci-lint $(GENERATORS) $(TOOLS)/step-ca $(TOOLS)/mkimage

$(PYTHON): sdk/python/environment.yml
	rm -rf "$(TOOLS)/python"
	micromamba create -y -q -p "$(abspath $(TOOLS))/python" -f $<
	touch $@
sdk/typescript/node_modules: sdk/typescript/package-lock.json
	cd sdk/typescript && npm ci --no-audit --no-fund
	touch $@

$(TOOLS)/mkimage: $(wildcard packaging/mkimage/*)
	go build -C packaging/mkimage -o "$(abspath $@)" .
	@touch "$@"
$(TOOLS)/golangci-lint:
	GOBIN="$(TOOLS)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
$(TOOLS)/buf:
	GOBIN="$(TOOLS)" go install github.com/bufbuild/buf/cmd/buf@v1.75.0
$(TOOLS)/protoc-gen-go:
	GOBIN="$(TOOLS)" go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
$(TOOLS)/protoc-gen-go-grpc:
	GOBIN="$(TOOLS)" go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
$(TOOLS)/oapi-codegen:
	GOBIN="$(TOOLS)" go install github.com/oapi-codegen/oapi-codegen/v2/cmd/oapi-codegen@v2.9.0
$(TOOLS)/nfpm:
	GOBIN="$(TOOLS)" go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
$(TOOLS)/step-ca:
	CGO_ENABLED=0 GOBIN="$(TOOLS)" go install github.com/smallstep/certificates/cmd/step-ca@v0.30.2
