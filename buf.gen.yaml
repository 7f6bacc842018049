# The plugins are pinned in tools/proto. `make generate` builds them and runs this.
version: v2
clean: true
plugins:
  - local: .cache/bin/protoc-gen-go
    out: gen
    opt: paths=source_relative
  - local: .cache/bin/protoc-gen-connect-go
    out: gen
    opt: [paths=source_relative, simple]
    exclude_types: [lvmplane.agent.v1.AgentService, lvmplane.mount.v1.MountService]
  - local: .cache/bin/protoc-gen-go-grpc
    out: gen
    opt: paths=source_relative
    types: [lvmplane.agent.v1.AgentService, lvmplane.mount.v1.MountService]
  - local: .cache/bin/protoc-gen-reference
    out: docs/reference/api
    strategy: all
