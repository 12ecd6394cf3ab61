version: "2"
run:
  build-tags: [crashpoints, soak, containers, cluster, systemd, stepca, releases, sdks, kubernetes, manual]
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars, gosec]
  settings:
    gosec:
      # The rest flag what Sluice exists to do: open files by name and set their modes.
      includes: [G401, G402, G403, G501, G502, G503, G505]
    errcheck:
      # Closing what was only read, or is synced already, cannot lose anything.
      exclude-functions:
        - (io.Closer).Close
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, gci, golines]
  settings:
    gci:
      sections: [standard, default, localmodule]
    golines:
      max-len: 120
      tab-len: 1
      reformat-tags: false
      chain-split-dots: true
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
