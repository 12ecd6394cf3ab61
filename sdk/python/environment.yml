# What `make test-sdks` checks the package with. It has the oldest Python that the package supports.
channels: [conda-forge]
dependencies:
  - python=3.10
  - pip
  - hatchling
  - backports.zstd
  - httpx=0.28
  - pathspec
  - tomli
  - wsproto
  - fsspec=2026.7
  - pandas
  - pytest
  - mypy=1.20
  - ruff=0.16
