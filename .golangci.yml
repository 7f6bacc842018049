# Run it through scripts/lint-go, which limits the second group of linters to new code.
version: "2"
run:
  build-tags: [browser, guest, kube, e2e, release]
linters:
  default: none
  enable:
    # For all code. govet's printf check finds our wrappers by itself, if they pass on their format unchanged.
    - errcheck
    - govet
    - ineffassign
    - staticcheck
    - unused
    # For new code.
    - bodyclose
    - errorlint
    - gocritic
    - noctx
    - revive
    - unparam
  exclusions:
    generated: strict
    presets:
      - std-error-handling # Close, Flush, os.Remove and printing
    rules:
      - {linters: [revive], path: _test\.go, text: "^dot-imports"} # Tests read better with agenttest's words.
      - {linters: [unparam], path: _test\.go, text: "always receives|is always nil"} # A test names what it acts on, and a table's functions share a type.
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
  uniq-by-line: false
