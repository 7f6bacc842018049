# `make help` lists the targets. Everything is compiled in one of two ways, to
# keep the build cache small: without cgo, or with the race detector.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := build
.NOTPARALLEL:

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -X github.com/lvmplane/lvmplane/internal/version.Version=$(VERSION)
TOOLS := $(CURDIR)/.cache/bin
CHART := deploy/helm/lvmplane
IMAGE := .cache/image
BASELINE := proto/baseline.binpb
RELEASED := test/compat/testdata

# Extra flags for go test, such as TESTFLAGS='-v -run TestKubeCapacity'.
TESTFLAGS ?=

export TESTFLAGS
export CGO_ENABLED := 0
export LVMPLANE_BIN := $(CURDIR)/bin
export PATH := $(TOOLS):$(PATH):/usr/sbin:/sbin

.PHONY: help
help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

.PHONY: build
build: ## Build the four programs into bin/
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

.PHONY: deps
deps: ## Install the Debian or Ubuntu packages that the tests need
	@scripts/deps lvm guest test

.PHONY: demo
demo: guest ## Show a volume's life on real LVM
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/lvmplane
	go build -o $(TOOLS)/demo ./test/demo
	@scripts/with-device-mapper $(TOOLS)/demo

.PHONY: dist
dist: ## Build the release archives, the chart and their checksums into dist/
	@scripts/conda-tools helm
	scripts/dist '$(VERSION)'

.PHONY: release
release: ## Push the image and the chart, and write the files of dist/: REGISTRY=registry.example.com/team VERSION=v0.1.0
	@scripts/conda-tools helm syft
	go build -C tools/image -o $(TOOLS)/image .
	scripts/release '$(REGISTRY)' '$(VERSION)'

.PHONY: clean
clean: ## Remove what was built
	rm -rf bin dist artifacts .cache/bin .cache/image

# Tests

.PHONY: test
test: test-native test-ui test-guest ## Test on simulated hosts, on loop devices, in a browser and in a guest

.PHONY: test-native
test-native: deps build guest released ## Test on simulated hosts and loop devices, with -race
	@scripts/conda-tools rclone weed
	@scripts/test native
	go test -C tools/image -vet=off .
	go test -C tools/compat -vet=off .

.PHONY: test-ui
test-ui: build ## Test the page of lvmplane ui in headless Chromium
	@scripts/deps browser
	go test ./test/ui -vet=off -count=1 -tags browser $(TESTFLAGS)

.PHONY: test-guest
test-guest: deps build guest ## Test on real device-mapper, in a QEMU guest
	@scripts/conda-tools rclone
	@scripts/test guest

.PHONY: test-kube
test-kube: build $(TOOLS)/csi-snapshotter ## Test against a real kube-apiserver
	@scripts/conda-tools kube-apiserver kube-controller-manager kube-scheduler helm kubectl grpcurl rclone
	@scripts/promtool
	@scripts/test kube

# This builds all the sidecars, and the snapshot controller.
$(TOOLS)/csi-snapshotter: tools/sidecars/go.mod
	go build -C tools/sidecars -ldflags '-s -w' -o $(TOOLS)/ tool

.PHONY: test-release
test-release: ## Test publishing, with small stand-ins for the images and a registry on loopback
	@scripts/conda-tools helm syft
	go test -C tools/image -vet=off -count=1 -tags release -run '^TestRelease' $(TESTFLAGS) .

.PHONY: e2e
e2e: lab-parts ## Test the chart and the image on Kubernetes nodes that are guests
	@scripts/test e2e

.PHONY: conformance
conformance: conformance-parts ## Run what is left of Kubernetes' external storage suite on the lab; TESTFLAGS='-for 30m' runs a part
	@scripts/conformance run

.PHONY: conformance-parts
conformance-parts: lab-parts
	go build -o $(TOOLS)/lab ./test/lab/cmd/lab
	go test -C tools/conformance -vet=off $(suite-flags) .
	go build -C tools/conformance $(suite-flags) -o $(TOOLS)/conformance .
	scripts/conformance images

# The suite mostly waits, so it is compiled the quick way.
suite-flags = -gcflags='k8s.io/...=-dwarf=false -l' -ldflags '-s -w'

# Benchmarks

BENCH ?= .
bench-flags = -vet=off -run '^$$' -benchtime 1x -timeout 60m

.PHONY: bench
bench: deps build guest ## Run the benchmarks, as root on an idle machine; BENCH=Fleet picks some
	@scripts/conda-tools kube-apiserver kube-controller-manager kube-scheduler helm rclone restic
	go test $(bench-flags) -p 1 ./test/bench ./test/failover -bench '$(BENCH)'
	go test $(bench-flags) ./test/kube -tags kube -bench '$(BENCH)'
	$(if $(filter . Guest%,$(BENCH)),go test $(bench-flags) ./test/bench -tags guest -exec guest -bench Guest)
	$(if $(filter . Image,$(BENCH)),@$(MAKE) --no-print-directory image-size)

.PHONY: bench-csi
bench-csi: ## Time creates at any CSI driver: SOCKET=PATH [TOPOLOGY=K=V] [PARAMETERS=K=V,...]
	@[[ -n '$(SOCKET)' ]] || { echo 'Say where: make bench-csi SOCKET=/path/to/controller.sock' >&2; exit 2; }
	go test $(bench-flags) ./test/bench -bench Driver -args -csi-socket '$(abspath $(SOCKET:unix://%=%))' -csi-topology '$(TOPOLOGY)' -csi-parameters '$(PARAMETERS)'

.PHONY: guest
guest:
	@go build -o $(TOOLS)/guest ./test/guest/cmd/guest

# The image

.PHONY: image
image: image-parts ## Build dist/lvmplane-image.tar, with no Docker
	@mkdir -p dist
	$(call build-image,dist/lvmplane-image.tar,$(VERSION))

.PHONY: push
push: ## Build the image and push it: make push REGISTRY=registry.example.com/team
	@[[ -n '$(REGISTRY)' ]] || { echo 'Say where: make push REGISTRY=registry.example.com/team' >&2; exit 2; }
	@$(MAKE) --no-print-directory image
	$(TOOLS)/image push dist/lvmplane-image.tar '$(REGISTRY)/lvmplane:$(VERSION)'
	@echo 'Give helm: --set image.repository=$(REGISTRY)/lvmplane --set-string image.tag=$(VERSION)'

# Layers are in the order of how often they change.
build-image = $(TOOLS)/image build -o $(1) -tag localhost/lvmplane:$(2) -cmd lvmplane -rootfs $(IMAGE)/rootfs.tar $(IMAGE)/sidecars $(IMAGE)/lvmplane

.PHONY: image-parts
image-parts: $(IMAGE)/rootfs.tar sidecars
	go build -C tools/image -o $(TOOLS)/image .
	scripts/image-programs $(IMAGE)/lvmplane '$(VERSION)'

.PHONY: image-size
image-size: image ## Fail if the image unpacks to more than 400 MiB
	@mib=$$(du -m --apparent-size dist/lvmplane-image.tar | cut -f 1); echo "The image unpacks to $$mib MiB. The limit is 400."; ((mib <= 400))

$(IMAGE)/rootfs.tar: scripts/rootfs
	@scripts/deps image
	@mkdir -p $(@D)
	scripts/rootfs $@

.PHONY: sidecars
sidecars: $(IMAGE)/sidecars

$(IMAGE)/sidecars: tools/sidecars/go.mod
	go build -C tools/sidecars -ldflags '-s -w' -o $(CURDIR)/$@/ tool
	@mkdir -p $(TOOLS) && mv $@/snapshot-controller $(TOOLS)/ && touch $@

# The lab: Kubernetes with guests for nodes

.PHONY: lab
lab: lab-parts ## Leave a two-node cluster running, and print its kubeconfig
	go build -o $(TOOLS)/lab ./test/lab/cmd/lab
	@$(TOOLS)/lab up

.PHONY: lab-down
lab-down: ## Stop that cluster
	@go run ./test/lab/cmd/lab down

.PHONY: lab-parts
lab-parts: build guest image-parts
	@scripts/deps lvm guest lab
	@$(TOOLS)/guest -download
	@scripts/conda-tools kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl helm rclone
	$(call build-image,$(IMAGE)/lab-lvmplane.tar,lab)
	@mkdir -p $(IMAGE)/busybox && cp "$$(command -v busybox)" $(IMAGE)/busybox/
	$(TOOLS)/image build -o $(IMAGE)/lab-busybox.tar -tag localhost/busybox:lab -cmd 'busybox sleep inf' $(IMAGE)/busybox

# Generated code and lint

.PHONY: generate
generate: buf ## Generate gen/ and docs/reference/api/ from proto/
	buf generate

.PHONY: lint
lint: lint-proto lint-workflows compat lint-go ## Lint the protos, the workflows and the Go code, and run make compat

.PHONY: lint-chart
lint-chart: ## Lint the chart with each example's values
	@scripts/conda-tools helm
	for values in deploy/helm/examples/*.yaml; do helm lint --quiet --strict $(CHART) -f $$values --set image.repository=localhost/lvmplane; done

.PHONY: lint-workflows
lint-workflows:
	@scripts/conda-tools actionlint
	actionlint .github/workflows/*.yaml

.PHONY: lint-go
lint-go:
	@scripts/conda-tools golangci-lint
	scripts/lint-go
	cd tools/image && ../../scripts/lint-go
	cd tools/compat && ../../scripts/lint-go
	cd tools/conformance && ../../scripts/lint-go

.PHONY: lint-proto
lint-proto: buf
	buf lint
	@fresh=$$(mktemp -d); trap 'rm -rf "$$fresh"' EXIT; buf generate -o "$$fresh"; \
	{ diff -ru gen "$$fresh/gen" && diff -ru docs/reference/api "$$fresh/docs/reference/api"; } || { echo "gen/ or docs/reference/api/ is out of date: run make generate" >&2; exit 1; }

.PHONY: buf
buf:
	@scripts/conda-tools buf
	go build -C tools/proto -o $(TOOLS)/ tool

# Compatibility with the last release

# Every folder but test/ that holds a package which another module can import.
exported = $(shell go list -find ./... | cut -d / -f 4 | sort -u | grep -vxE 'cmd|internal|test' | sed 's|.*|./&/...|')
released-tests = go test -vet=off -count=1 -run '^TestReleased' ./cmd/... ./test/compat

.PHONY: compat
compat: compat-go compat-proto ## Fail if the exported Go, the protos, a flag, a command or a Helm value breaks the last release
	$(released-tests)

.PHONY: compat-go
compat-go: $(TOOLS)/compat
	$(TOOLS)/compat $(RELEASED)/go.tar.zst $(exported)

.PHONY: compat-proto
compat-proto:
	@scripts/conda-tools buf
	buf breaking --against $(BASELINE)

.PHONY: released
released:
	@scripts/released >/dev/null

.PHONY: baseline
baseline: $(TOOLS)/compat ## Record this commit as the release that later ones may not break
	@git diff --quiet HEAD || { echo 'Commit your changes first: the baseline names the commit that it was taken from.' >&2; exit 1; }
	@scripts/conda-tools buf
	buf build --exclude-source-info -o $(BASELINE)
	$(TOOLS)/compat -record $(RELEASED)/go.tar.zst $(exported)
	$(released-tests) -args -record
	git rev-parse HEAD >$(RELEASED)/commit

$(TOOLS)/compat: $(wildcard tools/compat/*)
	go build -C tools/compat -o $@ .
