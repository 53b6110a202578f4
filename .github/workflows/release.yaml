name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write  # for the release, which has the wheel
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: make wheel
      - name: Check that the tag is the project's version
        run: test -f "dist/durable_pools-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - run: make push REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
      - run: gh release create "$GITHUB_REF_NAME" dist/*.whl --verify-tag --notes-file CHANGELOG.md
